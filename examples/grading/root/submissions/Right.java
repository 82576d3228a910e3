class Main {
    public static void main(String[] args) {
        System.out.println(Math.sqrt(new java.util.Scanner(System.in).nextLong()));
    }
}
