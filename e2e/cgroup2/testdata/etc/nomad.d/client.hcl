data_dir = "/var/lib/nomad"

ports {
  http = 4656
}

client {
  enabled           = true
  servers           = ["127.0.0.1:4647"]
  cni_path          = "/usr/lib/cni"
  cpu_total_compute = 20000

  options {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
}

tls {
  cert_file = "/etc/nomad-tls/global-client-nomad.pem"
  key_file  = "/etc/nomad-tls/global-client-nomad-key.pem"
}
