tokens:
  - {name: course, token: course-token, role: client, environments: [1, 2]}
  - {name: small, token: small-token, role: client, max_runners: 2}
  - {name: watcher, token: watcher-token, role: observer}
