#include <stdio.h>

int main() {
    char answer[8] = "";
    for (int low = 1, high = 1000000; answer[0] != 'r';) {
        int guess = (low + high) / 2;
        printf("%d\n", guess);
        fflush(stdout);
        if (scanf("%7s", answer) != 1)
            return 1;
        if (answer[0] == 'h')
            low = guess + 1;
        else
            high = guess - 1;
    }
}
