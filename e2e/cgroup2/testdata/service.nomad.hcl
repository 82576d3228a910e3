# It leaves with 0 when it is asked to, so its exit code says nothing of the reason.
job "service" {
  group "main" {
    task "main" {
      driver = "nereus"

      config {
        image      = "nereus-local/busybox:1"
        entrypoint = ["sh", "-c", "trap 'exit 0' TERM; sleep 100000 & wait"]
      }

      resources {
        memory = 64
      }
    }
  }
}
