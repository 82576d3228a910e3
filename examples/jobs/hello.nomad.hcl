# A plain job: it needs the driver and no coordinator.
#
#   nomad job run examples/jobs/hello.nomad.hcl
#   nomad alloc logs -job hello
#   nomad alloc status ID          # its events say why it ended

# `make dev` has the default image. On another cluster, add: -var image=busybox:1.37
variable "image" {
  default = "nereus-local/busybox:1"
}

job "hello" {
  type = "batch"

  group "hello" {
    task "hello" {
      driver = "nereus"

      config {
        image   = var.image
        command = "sh"
        args    = ["-c", "echo Hello from Nereus"]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
