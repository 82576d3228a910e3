# A service in a bridge network, with a template and a graceful stop. The node needs the CNI reference plugins.

# `make dev` has the default image. On another cluster, add: -var image=busybox:1.37
variable "image" {
  default = "nereus-local/busybox:1"
}

job "web" {
  group "web" {
    network {
      mode = "bridge"

      dns {
        servers  = ["192.0.2.53"]
        searches = ["example.com"]
      }

      port "http" {
        to = 8080
      }
    }

    task "web" {
      driver       = "nereus"
      user         = "nobody"
      kill_signal  = "SIGINT"
      kill_timeout = "20s"

      template {
        destination = "local/site/index.html"
        data        = "Served by {{ env \"NOMAD_TASK_NAME\" }}\n"
      }

      config {
        image       = var.image
        ports       = ["http"]
        volumes     = ["local/site:/srv:ro"]
        extra_hosts = ["db:192.0.2.10"]
        command     = "sh"
        args        = ["-c", "trap 'echo leaving; exit 0' INT; httpd -f -p 8080 -h /srv & echo ready; wait"]
      }

      resources {
        memory     = 32
        memory_max = 64
      }
    }
  }
}
