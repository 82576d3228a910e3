/* Prints the square of a number, but goes wrong in another way for each multiple of 3. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
    int n;
    if (scanf("%d", &n) != 1)
        return 1;
    switch (n) {
    case 3:
        n++;
        break;
    case 6:
        return 137; /* looks like a kill for memory, and is none */
    case 9:
        return *(volatile int *)NULL;
    case 12:
        for (;;) {
        }
    case 15:
        sleep(3600);
        break;
    case 18:
        for (;;) {
            volatile char *held = malloc(1 << 20);
            for (int page = 0; page < 1 << 20; page += 4096)
                held[page] = 1;
        }
    }
    printf("%d\n", n * n);
    return 0;
}
