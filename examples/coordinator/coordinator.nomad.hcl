# Runs the coordinator on the node that has the nereus package and the name that drivers and clients dial.
#
#   nomad var put nomad/jobs/nereus-coordinator token=@token link_secret=@link-secret nomad_token=@nomad-token \
#     cert=@coordinator.pem key=@coordinator-key.pem
#   nomad job run -var node=node1 coordinator.nomad.hcl
#
# Environments are kept in this job's namespace.

variable "node" {
  type = string
}

variable "nomad_addr" {
  default = "http://127.0.0.1:4646"
}

job "nereus-coordinator" {
  # Above the runners'.
  priority = 80

  constraint {
    attribute = "${node.unique.name}"
    value     = var.node
  }

  group "coordinator" {
    # One coordinator is active. With no canary, an update stops it before starting the next.
    count = 1

    network {
      port "api" {
        static = 7200
      }
      port "link" {
        static = 7201
      }
    }

    restart {
      delay = "2s"
      mode  = "delay"
    }

    task "coordinator" {
      driver = "exec"
      # Above NEREUS_SHUTDOWN_TIMEOUT, and no more than a client's default max_kill_timeout.
      kill_timeout = "30s"

      config {
        command = "/usr/bin/nereus"
        args    = ["serve"]
      }

      env {
        NOMAD_ADDR              = var.nomad_addr
        NEREUS_LISTEN           = "0.0.0.0:${NOMAD_PORT_api}"
        NEREUS_LINK_LISTEN      = "0.0.0.0:${NOMAD_PORT_link}"
        NEREUS_TLS_CERT         = "${NOMAD_SECRETS_DIR}/pair.pem"
        NEREUS_TLS_KEY          = "${NOMAD_SECRETS_DIR}/pair.pem"
        NEREUS_LINK_TLS_CERT    = "${NOMAD_SECRETS_DIR}/pair.pem"
        NEREUS_LINK_TLS_KEY     = "${NOMAD_SECRETS_DIR}/pair.pem"
        NEREUS_STORE_DIR        = "${NOMAD_ALLOC_DIR}/data/store"
        NEREUS_SHUTDOWN_TIMEOUT = "20s"
        NEREUS_LOG_FORMAT       = "json"
      }

      template {
        destination = "secrets/variables"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/nereus-coordinator" }}
          NEREUS_TOKEN={{ .token.Value | trimSpace | toJSON }}
          NEREUS_LINK_SECRET={{ .link_secret.Value | trimSpace | toJSON }}
          NOMAD_TOKEN={{ .nomad_token.Value | trimSpace | toJSON }}
          {{ end }}
        EOT
      }

      template {
        destination = "secrets/pair.pem"
        change_mode = "noop" # the coordinator rereads it
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/nereus-coordinator" }}{{ .cert }}
          {{ .key }}{{ end }}
        EOT
      }

      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
