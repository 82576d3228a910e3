# A task for every node, with few rights and tight limits.

# `make dev` has the default image. On another cluster, add: -var image=busybox:1.37
variable "image" {
  default = "nereus-local/busybox:1"
}

job "locked-down" {
  type = "sysbatch"

  group "report" {
    task "report" {
      driver = "nereus"

      env {
        GREETING = "Reporting from"
      }

      config {
        image      = var.image
        entrypoint = ["sh", "-c"]
        args       = ["echo $GREETING $(hostname) | tee report"]
        work_dir   = "/scratch"
        hostname   = "reporter"
        init       = true

        labels = {
          team = "platform"
        }

        readonly_rootfs = true
        cap_drop        = ["all"]
        cap_add         = ["chown"]
        security_opt    = ["no-new-privileges"]
        dns_servers     = ["192.0.2.53"]
        extra_hosts     = ["db:192.0.2.10"]

        mount {
          type   = "tmpfs"
          target = "/scratch"

          tmpfs_options {
            size = 1048576
          }
        }

        mount {
          type     = "bind"
          source   = "local"
          target   = "/config"
          readonly = true
        }

        cpu_hard_limit = true
        pids_limit     = 50
        shm_size       = 4194304

        ulimit {
          nofile = "256:512"
        }

        sysctl = {
          "net.core.somaxconn" = "256"
        }
      }

      resources {
        cpu    = 2000
        memory = 32
      }
    }
  }
}
