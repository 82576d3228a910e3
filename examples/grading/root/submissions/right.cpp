#include <math.h>
#include <stdio.h>

int main() {
    double n;
    if (scanf("%lf", &n) != 1)
        return 1;
    printf("%.7f\n", sqrt(n));
}
