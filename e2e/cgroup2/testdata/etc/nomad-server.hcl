data_dir = "/var/lib/nomad-server"

server {
  enabled          = true
  bootstrap_expect = 1

  # The machine is emulated.
  heartbeat_grace = "2m"
}

tls {
  cert_file = "/etc/nomad-tls/global-server-nomad.pem"
  key_file  = "/etc/nomad-tls/global-server-nomad-key.pem"
}
