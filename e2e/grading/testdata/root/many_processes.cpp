// Answers only if it gets 64 processes.
#include <math.h>
#include <stdio.h>
#include <unistd.h>

int main() {
    double n;
    if (scanf("%lf", &n) != 1)
        return 1;
    for (int i = 1; i < 64; i++) {
        int child = fork();
        if (child < 0)
            return 11;
        if (child == 0) {
            close(1);
            close(2);
            pause();
        }
    }
    printf("%.7f\n", sqrt(n));
}
