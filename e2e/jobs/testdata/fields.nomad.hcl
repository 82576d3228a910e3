# The fields that the examples lack, for a comparison with Docker's driver.

locals {
  image = "nereus-local/busybox:1"
  idle  = "trap 'exit 0' TERM; echo ready; while :; do sleep 1000 & wait; done"
}

job "fields" {
  group "terminal" {
    task "terminal" {
      driver = "nereus"
      meta { compare_logging = "yes" }

      config {
        image          = local.image
        args           = ["sh", "-c", "cat /sys/class/net/eth0/address; stat -c '%n %t:%T' /dev/full /dev/renamed; ${local.idle}"]
        auth_soft_fail = true
        tty            = true
        interactive    = true
        ipc_mode       = "none"
        labels         = { team = "fields" }

        mac_address        = "02:00:00:00:00:07"
        dns_search_domains = ["a.test", "b.test"]
        dns_options        = ["ndots:3"]
        port_map { web-ui = 80 }

        mounts = [
          { type = "tmpfs", target = "/listed", tmpfs_options = { size = 65536 } },
          { type = "bind", source = "local", target = "/bound", readonly = true },
        ]
        devices = [
          { host_path = "/dev/full" },
          { host_path = "/dev/full", container_path = "/dev/renamed", cgroup_permissions = "r" },
        ]

        logging {
          driver = "json-file"
          config { max-size = "1m" }
        }
      }

      service {
        name         = "web-ui"
        provider     = "nomad"
        port         = "web-ui"
        address_mode = "driver"
      }

      resources {
        memory = 32
        network {
          port "web-ui" {}
        }
      }
    }
  }

  # As a template leaves them whose variables are not set.
  group "empty" {
    network {
      dns {}
    }

    task "empty" {
      driver = "nereus"

      config {
        image      = "nereus-local/entrypoint:1"
        entrypoint = []
        command    = ""
        args       = ["sh", "-c", local.idle]

        image_pull_timeout = ""
        load               = ""
        work_dir           = ""
        runtime            = ""
        hostname           = ""
        network_mode       = ""
        mac_address        = ""
        pid_mode           = ""
        ipc_mode           = ""
        userns_mode        = ""
        pids_limit         = -1
        shm_size           = 0
        ports              = []
        dns_servers        = [""]
        dns_search_domains = []
        dns_options        = []
        extra_hosts        = []
        volumes            = []
        mounts             = []
        devices            = []
        cap_add            = [""]
        cap_drop           = [""]
        security_opt       = []
        labels             = {}
        port_map           = {}
        sysctl             = {}
        ulimit             = {}
        auth {}
        logging {}
      }

      resources { memory = 32 }
    }
  }

  group "resolver" {
    network {
      dns { searches = ["group.test"] }
      port "api" { to = 81 }
    }

    task "resolver" {
      driver = "nereus"
      meta { compare_logging = "yes" }

      config {
        image        = local.image
        args         = ["sh", "-c", local.idle]
        interactive  = true
        ports        = ["api"]
        network_mode = "own-network"
        dns_servers  = ["192.0.2.53"]
        dns_options  = ["ndots:3"]

        logging {
          config = { max-size = "3m" }
        }
      }

      service {
        name     = "on-own-network"
        provider = "nomad"
        port     = "api"
      }

      resources { memory = 32 }
    }
  }

  group "together" {
    network { mode = "bridge" }

    task "first" {
      driver = "nereus"

      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      config {
        image       = local.image
        ipc_mode    = "shareable"
        extra_hosts = ["db:192.0.2.10"]
        ports       = ["undeclared"]
        args = ["sh", "-c", <<-EOF
          for kind in pid ipc; do readlink /proc/self/ns/$kind >/alloc/$kind; done
          until [ -e /alloc/described ]; do sleep 0.1; done
          echo 192.0.2.11 db >>/etc/hosts
          ${local.idle}
          EOF
        ]
      }

      resources { memory = 32 }
    }

    task "second" {
      driver = "nereus"

      config {
        image              = local.image
        pid_mode           = "container:first-${NOMAD_ALLOC_ID}"
        ipc_mode           = "container:first-${NOMAD_ALLOC_ID}"
        dns_search_domains = ["ignored.test"]
        args = ["sh", "-c", <<-EOF
          touch /alloc/described
          until grep -qs ready /alloc/data/first; do sleep 0.1; done
          for kind in pid ipc; do [ "$(readlink /proc/self/ns/$kind)" = "$(cat /alloc/$kind)" ] && echo shares $kind; done
          grep 192.0.2.11 /etc/hosts
          ${local.idle}
          EOF
        ]
      }

      resources { memory = 32 }
    }
  }
}
