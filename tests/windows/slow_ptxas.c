/* Stands in for a ptxas that does not end. It makes the file `started`. */
#include <stdio.h>
#include <windows.h>

int main(void) {
    fclose(fopen("started", "w"));
    Sleep(INFINITE);
}
