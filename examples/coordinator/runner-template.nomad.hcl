# For job_template. Nereus takes from it where runners are placed, the priority, meta, and the task's
# driver fields. Image, resources, network, restarts and logs stay the environment's.
job "template" {
  priority = 70
  # node_pool = "runners"

  constraint {
    attribute = "${meta.nereus}"
    operator  = "!="
    value     = "never"
  }

  group "runner" {
    task "runner" {
      driver = "nereus"

      config {
        pids_limit = 128 # for environments without a processLimit
      }
    }
  }
}
