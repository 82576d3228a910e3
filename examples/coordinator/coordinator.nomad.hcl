# Runs two coordinators, on two nodes that have the nereus package. It needs Nomad 1.7 or later. Mark each of those nodes with
# the address to listen on, and name both in the drivers' `addresses` and in haproxy.cfg.
#
#   export NOMAD_NAMESPACE=nereus
#   nomad node meta apply -node-id ID nereus_coordinator=0.0.0.0
#   nomad var put nomad/jobs/nereus-coordinator token=@token link_secret=@link-secret nomad_token=@nomad-token \
#     cert=@coordinator.pem key=@coordinator-key.pem
#   nomad job run -var release=1 coordinator.nomad.hcl
#
# To upgrade, install the package on both nodes and run the job with another release. Environments are kept in this
# job's namespace, so that must be the one in which the token has its rights.

variable "release" {
  description = "Any text. A new one replaces the coordinators in turn."
  type        = string
}

variable "nomad_addr" {
  default = "http://127.0.0.1:4646"
}

job "nereus-coordinator" {
  # Above the runners'.
  priority = 80

  constraint {
    attribute = "${meta.nereus_coordinator}"
    operator  = "is_set"
  }

  group "coordinator" {
    count = 2

    constraint {
      distinct_hosts = true
    }

    # The second is stopped only once the new first has run for long enough to have its links.
    update {
      max_parallel     = 1
      health_check     = "task_states"
      min_healthy_time = "10s"
    }

    network {
      port "api" {
        static = 7200
      }
      port "link" {
        static = 7201
      }
    }

    restart {
      delay    = "2s"
      interval = "30s"
      mode     = "delay"
    }

    task "coordinator" {
      driver = "exec"
      # Above NEREUS_SHUTDOWN_TIMEOUT, which is how long attached programs may go on. Raise the two together, and first the
      # clients' max_kill_timeout, which is 30s by default.
      kill_timeout = "30s"

      config {
        command = "/usr/bin/nereus"
        args    = ["serve"]
      }

      meta {
        release = var.release
      }

      env {
        NOMAD_ADDR              = var.nomad_addr
        NEREUS_LISTEN           = "${meta.nereus_coordinator}:${NOMAD_PORT_api}"
        NEREUS_LINK_LISTEN      = "${meta.nereus_coordinator}:${NOMAD_PORT_link}"
        NEREUS_TLS_CERT         = "${NOMAD_SECRETS_DIR}/pair.pem"
        NEREUS_TLS_KEY          = "${NOMAD_SECRETS_DIR}/pair.pem"
        NEREUS_LINK_TLS_CERT    = "${NOMAD_SECRETS_DIR}/pair.pem"
        NEREUS_LINK_TLS_KEY     = "${NOMAD_SECRETS_DIR}/pair.pem"
        NEREUS_SHUTDOWN_TIMEOUT = "20s"
        NEREUS_LOG_FORMAT       = "json"

        # For blobs and snapshots, the two need one store: add NEREUS_STORE_S3 here, and its AWS_* credentials to the variables below.
        NEREUS_STORE_DIR = "${NOMAD_ALLOC_DIR}/data/store"
      }

      template {
        destination = "secrets/variables"
        env         = true
        change_mode = "noop" # or both would restart at once; run another release instead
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

      # Above NEREUS_MEMORY_BUDGET_MB, 1024 by default, so that too many large requests get a 429 and no kill.
      resources {
        cpu    = 500
        memory = 1536
      }
    }
  }
}
