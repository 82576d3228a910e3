// Goes wrong in another way in each test.
#include <stdio.h>
#include <stdlib.h>

int main() {
    int n;
    if (scanf("%d", &n) != 1 || n < 10)
        return 137; // looks like a kill for memory, and is none
    if (n < 10000)
        return *(volatile int *)NULL;
    for (;;)
        *(volatile char *)malloc(4096) = 1;
}
