// Holds nothing in the first test, 60 MiB in the second and 200 MiB in the third, in a thread of its own.
// It then tells on stderr what the kernel says of it: its anonymous memory in KiB, and its CPU time in milliseconds.
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;

class Main {
    public static void main(String[] args) throws Exception {
        long n = Long.parseLong(new String(System.in.readAllBytes()).trim());
        byte[][] held = new byte[n < 10 ? 0 : n < 10_000 ? 60 : 200][];
        Thread filler = new Thread(() -> {
            for (int i = 0; i < held.length; i++) {
                Arrays.fill(held[i] = new byte[1 << 20], (byte) 1);
            }
        });
        filler.start();
        filler.join();
        System.out.println(Math.sqrt(n));
        for (String line : Files.readAllLines(Path.of("/proc/self/status"))) {
            if (line.startsWith("RssAnon:")) {
                System.err.println(line.replaceAll("\\D", ""));
            }
        }
        System.err.println(ProcessHandle.current().info().totalCpuDuration().get().toMillis());
    }
}
