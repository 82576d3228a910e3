# A coordinator for production, as /etc/nereus/nereus.yaml. docs/configuration.md lists every setting.
# Nomad's address and token are the usual NOMAD_* variables, which the systemd unit reads from /etc/nereus/nereus.env.

listen: 0.0.0.0:7200
token_file: /etc/nereus/token
tls_cert: /etc/nereus/coordinator.pem
tls_key: /etc/nereus/coordinator-key.pem

link_listen: 0.0.0.0:7201
link_secret_file: /etc/nereus/link-secret
link_tls_cert: /etc/nereus/coordinator.pem
link_tls_key: /etc/nereus/coordinator-key.pem

log_format: json

# The token above is an admin's. A client reaches only what it has claimed or stored, and an observer status and metrics:
# tokens:
#   - {name: course-a, token_file: /etc/nereus/course-a, role: client, environments: [1, 2], max_runners: 50}
#   - {name: prometheus, token_file: /etc/nereus/metrics, role: observer}

# The most that an environment may ask for:
# max_process_limit: 4096
# max_disk_limit_mb: 10240

# Coordinators on different machines need one store for blobs and snapshots. Its credentials are the usual AWS_* variables,
# in nereus.env.
# store_s3: https://s3.example.com/nereus

# Where runners may be placed:
# job_template: /etc/nereus/runner-template.nomad.hcl
