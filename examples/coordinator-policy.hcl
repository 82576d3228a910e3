# The least that the coordinator needs, for the namespace "nereus" (NOMAD_NAMESPACE=nereus).
#
#   nomad namespace apply nereus
#   nomad acl policy apply nereus examples/coordinator-policy.hcl
#   nomad acl token create -name nereus -policy nereus
#
# For `nereus job status` on the jobs of another namespace, add read-job there.

namespace "nereus" {
  # Environments are parameterized jobs and slots are dispatched from them. submit-job also stops and purges.
  capabilities = ["list-jobs", "read-job", "submit-job", "dispatch-job"]

  # These hold the verdicts of lost runners, and let several coordinators find each other. write covers locks.
  variables {
    path "nereus/*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
}

# A node's drain record tells a drain from other stops.
node {
  policy = "read"
}

# The scheduler's configuration says whether memory may be oversubscribed.
operator {
  policy = "read"
}
