// Keeps 160 MB in a memfd, which is in no process's memory map.
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static char megabyte[1 << 20];

int main() {
    double n;
    int hidden = memfd_create("table", 0);
    if (scanf("%lf", &n) != 1)
        return 1;
    for (int i = 0; i < 160; i++)
        if (write(hidden, megabyte, sizeof megabyte) != sizeof megabyte)
            return 1;
    printf("%.7f\n", sqrt(n));
}
