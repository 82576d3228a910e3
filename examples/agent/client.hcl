# A Nomad client with the Nereus driver, for production. Put nomad-driver-nereus into plugin_dir.
# docs/driver.md lists every setting.

data_dir   = "/var/lib/nomad"
plugin_dir = "/opt/nomad/plugins"

client {
  enabled = true
  servers = ["nomad.example.com:4647"]

  # Each slot for a runner is an allocation. Past this number, 50 by default, a client collects old allocations before
  # it starts new ones, which slows every new slot. Keep it well above the number of runners that fit on the node.
  gc_max_allocs = 1000

  # Leave drain_on_shutdown out: it would end every runner whenever the agent restarts.
}

plugin "nomad-driver-nereus" {
  config {
    endpoint = "unix:///var/run/docker.sock"
    data_dir = "/var/lib/nereus"

    # Leave this block out on a node that runs plain jobs only.
    coordinator {
      address     = "nereus.example.com:7201"
      secret_file = "/etc/nereus/link-secret"
      ca_file     = "/etc/nereus/ca.pem"
    }

    runners {
      # "direct" is fastest with crun installed. With "docker", runners show in `docker ps`.
      sandbox = "direct"

      # The private ranges that runners with a network may reach, such as that of a package mirror.
      allow_ranges = []
    }
  }
}
