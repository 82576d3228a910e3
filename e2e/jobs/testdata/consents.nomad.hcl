# What only a permissive node runs, for a comparison with Docker's driver.

job "consents" {
  group "host" {
    task "host" {
      driver = "nereus"

      # A job's own variable is no GPU.
      env { NVIDIA_VISIBLE_DEVICES = "all" }

      config {
        image       = "nereus-local/busybox:1"
        pid_mode    = "host"
        ipc_mode    = "host"
        userns_mode = "host"
        args        = ["sh", "-c", "for kind in pid ipc; do readlink /proc/self/ns/$kind; done; trap 'exit 0' TERM; echo ready; sleep 1000 & wait"]
      }

      resources { memory = 32 }
    }
  }

  group "gpu" {
    task "gpu" {
      driver = "nereus"

      config {
        image = "nereus-local/busybox:1"
        args  = ["sh", "-c", "trap 'exit 0' TERM; echo ready; sleep 1000 & wait"]
      }

      resources {
        memory = 32
        device "nvidia/gpu" {}
      }
    }
  }
}
