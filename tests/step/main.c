#include <stdio.h>
int main(void) { return puts("main") < 0; }
