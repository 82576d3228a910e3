# Two tasks that both end with code 137. `nomad alloc status` says oom_killed of one, and failed of the other.

# `make dev` has the default image. On another cluster, add: -var image=busybox:1.37
variable "image" {
  default = "nereus-local/busybox:1"
}

job "out-of-memory" {
  type = "batch"

  reschedule {
    attempts = 0
  }

  group "hog" {
    restart {
      attempts = 0
    }

    task "hog" {
      driver = "nereus"

      config {
        image   = var.image
        command = "sh"
        args    = ["-c", "exec tail /dev/zero"]
      }

      resources {
        memory = 32
      }
    }
  }

  group "quitter" {
    restart {
      attempts = 0
    }

    task "quitter" {
      driver = "nereus"

      config {
        image   = var.image
        command = "sh"
        args    = ["-c", "exit 137"]
      }

      resources {
        memory = 32
      }
    }
  }
}
