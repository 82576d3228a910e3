openapi: 3.0.3
info:
  title: Nereus
  version: "1"
  description: >-
    Runs untrusted code in prewarmed containers, and says why each program and runner ended. The API is a superset of
    Poseidon's 0.2.2, and all that it adds is opt-in. Unknown request fields are ignored. docs/api.md has examples and limits.
servers:
  - url: /api/v1
security:
  - bearer: []
  - poseidonToken: []
  - {}

paths:
  /health:
    get:
      operationId: health
      summary: Fails while not ready, and while a pool's idle share is under the setting pool_threshold
      security: []
      responses:
        "204": {description: Every pool is full enough}
        "503": {$ref: "#/components/responses/ServerError"}
  /version:
    get:
      operationId: version
      summary: The commit that the coordinator was built from
      security: []
      responses:
        "200":
          description: The commit, or "unknown"
          content: {application/json: {schema: {type: string}}}
  /live:
    get:
      operationId: live
      summary: Succeeds whenever the coordinator answers
      security: []
      responses:
        "204": {description: It lives}
  /ready:
    get:
      operationId: ready
      summary: Succeeds once the coordinator knows its environments, and until it shuts down
      security: []
      responses:
        "204": {description: It is ready}
        "503": {$ref: "#/components/responses/ServerError"}
  /openapi.yaml:
    get:
      operationId: openAPI
      summary: This document
      responses:
        "200":
          description: The document
          content: {application/yaml: {schema: {type: object}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
  /status:
    get:
      operationId: status
      summary: Coordinators, pools, nodes with their links, and Nomad's state
      responses:
        "200":
          description: The coordinator's view
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "429": {$ref: "#/components/responses/TooMany"}
  /events:
    get:
      operationId: events
      summary: Verdicts as server-sent events
      parameters:
        - {name: after, in: query, schema: {type: string}, description: The id of the last event seen; 0 begins with the oldest retained}
        - {name: Last-Event-ID, in: header, schema: {type: string}, description: Takes the place of `after`}
      responses:
        "200":
          description: Events of the type `verdict`, each with an Event as its data
          content: {text/event-stream: {schema: {type: string}}}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
  /lookup/{id}:
    get:
      operationId: lookup
      summary: Verdicts and timeline of a runner, plain task, execution, allocation or job
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}, description: "Of an allocation, its first 8 characters will do"}
      responses:
        "200":
          description: All that is known of the id
          content: {application/json: {schema: {$ref: "#/components/schemas/Lookup"}}}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /jobs/{id}:
    get:
      operationId: job
      summary: True counts, placement and verdicts of a job that uses the driver
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: namespace, in: query, schema: {type: string}, description: The coordinator's if absent}
      responses:
        "200":
          description: The job
          content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}

  /statistics/execution-environments:
    get:
      operationId: statistics
      summary: Each environment's counts; 503 in place of counts that would be too low, as right after a start
      responses:
        "200":
          description: The counts by the environment's id
          content:
            application/json:
              schema: {type: object, additionalProperties: {$ref: "#/components/schemas/PoolStatistics"}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /execution-environments:
    get:
      operationId: listEnvironments
      summary: List the environments
      parameters:
        - $ref: "#/components/parameters/fetch"
        - $ref: "#/components/parameters/pool"
      responses:
        "200":
          description: The environments by id; null if there is none
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [executionEnvironments]
                properties:
                  executionEnvironments: {type: array, nullable: true, items: {$ref: "#/components/schemas/Environment"}}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /execution-environments/{environmentId}:
    parameters:
      - {name: environmentId, in: path, required: true, schema: {type: integer, minimum: 0}}
    get:
      operationId: getEnvironment
      summary: Read an environment
      parameters:
        - $ref: "#/components/parameters/fetch"
        - $ref: "#/components/parameters/pool"
      responses:
        "200":
          description: The environment
          content: {application/json: {schema: {$ref: "#/components/schemas/Environment"}}}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NoEnvironment"}
        5XX: {$ref: "#/components/responses/ServerError"}
    put:
      operationId: putEnvironment
      summary: Create or replace an environment; claimed runners live on
      description: >-
        maxPoolSize, runtime, processLimit, diskLimit and user keep their stored values if they are left out. Null, 0 or the empty
        string clears them.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/EnvironmentSpec"}}}
      responses:
        "201": {description: Created; the pool fills afterwards}
        "204": {description: Replaced; the pool follows afterwards}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NoEnvironment"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: deleteEnvironment
      summary: Delete an environment and end its runners, the claimed ones too
      responses:
        "204": {description: Deleted}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NoEnvironment"}
        5XX: {$ref: "#/components/responses/ServerError"}

  /runners:
    post:
      operationId: claim
      summary: Claim a runner; waits a bounded time if none is idle
      parameters:
        - $ref: "#/components/parameters/caller"
        - $ref: "#/components/parameters/idempotencyKey"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ClaimRequest"}}}
      responses:
        "200":
          description: The runner
          content: {application/json: {schema: {$ref: "#/components/schemas/Claim"}}}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        "409": {$ref: "#/components/responses/OtherImage"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/KeyReused"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
    get:
      operationId: listRunners
      summary: List runners by id, in pages
      parameters:
        - $ref: "#/components/parameters/environmentFilter"
        - $ref: "#/components/parameters/caller"
        - {name: state, in: query, schema: {type: string, enum: [starting, idle, claimed, ended]}}
        - $ref: "#/components/parameters/label"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [runners]
                properties:
                  runners: {type: array, items: {$ref: "#/components/schemas/Runner"}}
                  next: {type: string, description: Absent on the last page}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /runners/{runnerId}:
    parameters:
      - $ref: "#/components/parameters/runnerId"
    get:
      operationId: getRunner
      summary: Read a runner with its executions and verdicts, also after its end
      responses:
        "200":
          description: The runner
          content: {application/json: {schema: {$ref: "#/components/schemas/Runner"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
    patch:
      operationId: changeRunner
      summary: Change a runner's inactivity timeout, and restart it
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [inactivityTimeout]
              properties:
                inactivityTimeout: {$ref: "#/components/schemas/InactivityTimeout"}
      responses:
        "204": {description: Changed}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: release
      summary: Release a runner
      responses:
        "204": {description: Released}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        5XX: {$ref: "#/components/responses/ServerError"}

  /runners/{runnerId}/files:
    parameters:
      - $ref: "#/components/parameters/runnerId"
    patch:
      operationId: updateFiles
      summary: Delete paths, then copy files; if one change fails, the rest are made and the answer is 500
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                delete: {type: array, nullable: true, items: {type: string}, description: "`./*` empties the working directory but for dot files"}
                copy: {type: array, nullable: true, items: {$ref: "#/components/schemas/File"}}
      responses:
        "204": {description: All changes were made}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "424": {$ref: "#/components/responses/MissingBlobs"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
    get:
      operationId: listFiles
      summary: List a path
      parameters:
        - {name: path, in: query, schema: {type: string, default: ./}}
        - {name: recursive, in: query, schema: {type: boolean, default: true}}
        - {name: hidden, in: query, schema: {type: boolean}, description: Includes dot files}
        - $ref: "#/components/parameters/privilegedExecution"
      responses:
        "200":
          description: The entries
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [files]
                properties:
                  files: {type: array, items: {$ref: "#/components/schemas/FileEntry"}}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "424": {$ref: "#/components/responses/BadPath"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /runners/{runnerId}/files/raw:
    parameters:
      - $ref: "#/components/parameters/runnerId"
      - {name: path, in: query, required: true, schema: {type: string}}
    get:
      operationId: download
      summary: Download a file as a stream
      parameters:
        - $ref: "#/components/parameters/privilegedExecution"
      responses:
        "200":
          description: The content. If it cannot be completed, the connection breaks short of Content-Length.
          headers:
            Content-Length: {required: true, schema: {type: integer}}
            Content-Disposition: {required: true, schema: {type: string, pattern: "^attachment"}}
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "424": {$ref: "#/components/responses/BadPath"}
        5XX: {$ref: "#/components/responses/ServerError"}
    put:
      operationId: upload
      summary: Upload a file as a stream; one that breaks off is not made
      parameters:
        - $ref: "#/components/parameters/owner"
        - {name: mode, in: query, schema: {$ref: "#/components/schemas/Mode"}}
      requestBody:
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "204": {description: The file was made}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "424": {$ref: "#/components/responses/BadPath"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /runners/{runnerId}/files/archive:
    parameters:
      - $ref: "#/components/parameters/runnerId"
      - {name: path, in: query, schema: {type: string, default: ./}}
    get:
      operationId: downloadArchive
      summary: Download a directory as a tar stream, without what cannot be read
      parameters:
        - $ref: "#/components/parameters/privilegedExecution"
      responses:
        "200":
          description: The archive. If it cannot be completed, the connection breaks.
          content: {application/x-tar: {schema: {type: string, format: binary}}}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "424": {$ref: "#/components/responses/BadPath"}
        5XX: {$ref: "#/components/responses/ServerError"}
    put:
      operationId: uploadArchive
      summary: Unpack a tar stream into a directory; it stops at the first bad entry, and those before it stay
      parameters:
        - $ref: "#/components/parameters/owner"
      requestBody:
        content: {application/x-tar: {schema: {type: string, format: binary}}}
      responses:
        "204": {description: All entries were made}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "424": {$ref: "#/components/responses/BadPath"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}

  /blobs/{digest}:
    parameters:
      - {name: digest, in: path, required: true, schema: {$ref: "#/components/schemas/Digest"}}
      - $ref: "#/components/parameters/caller"
    put:
      operationId: putBlob
      summary: Store a stream, if it has that digest; a full store answers 507
      requestBody:
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "201": {description: Stored}
        "204": {description: The store had it}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
    head:
      operationId: headBlob
      summary: Ask for a blob's size, which counts as a use
      responses:
        "200":
          description: The store has it
          headers:
            Content-Length: {required: true, schema: {type: integer}}
        "400": {description: The digest is malformed}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {description: The token may not do this}
        "404": {description: The store lacks it}
        5XX: {description: A retry may help}
    get:
      operationId: getBlob
      summary: Download a blob as a stream
      responses:
        "200":
          description: The content. If it cannot be completed or is damaged, the connection breaks short of Content-Length.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: deleteBlob
      summary: Remove a blob from the store
      responses:
        "204": {description: Removed}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}

  /runners/{runnerId}/snapshots:
    parameters:
      - $ref: "#/components/parameters/runnerId"
    post:
      operationId: createSnapshot
      summary: Store a runner's files; the runner lives on. A full store answers 507, and a runner that cannot take snapshots 501
      parameters:
        - $ref: "#/components/parameters/caller"
        - $ref: "#/components/parameters/idempotencyKey"
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                labels: {$ref: "#/components/schemas/Labels"}
                expiresIn: {type: integer, minimum: 0, maximum: 31536000, description: Seconds; 0 is the setting snapshot_expiry}
      responses:
        "200": {$ref: "#/components/responses/Snapshot"}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/KeyReused"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /snapshots:
    get:
      operationId: listSnapshots
      summary: List snapshots by id, in pages
      parameters:
        - $ref: "#/components/parameters/environmentFilter"
        - {name: runnerId, in: query, schema: {type: string}}
        - $ref: "#/components/parameters/caller"
        - $ref: "#/components/parameters/label"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [snapshots]
                properties:
                  snapshots: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
                  next: {type: string, description: Absent on the last page}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /snapshots/{snapshotId}:
    parameters:
      - {name: snapshotId, in: path, required: true, schema: {type: string}}
      - $ref: "#/components/parameters/caller"
    get:
      operationId: getSnapshot
      summary: Read a snapshot's record
      responses:
        "200": {$ref: "#/components/responses/Snapshot"}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: deleteSnapshot
      summary: Remove a snapshot from the store; runners that began with it keep their files
      responses:
        "204": {description: Removed}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}

  /runners/{runnerId}/execute:
    parameters:
      - $ref: "#/components/parameters/runnerId"
    post:
      operationId: execute
      summary: Prepare a program, which starts when its WebSocket connects, or at once if it is detached
      parameters:
        - $ref: "#/components/parameters/idempotencyKey"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ExecuteRequest"}}}
      responses:
        "200":
          description: Where to attach
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [websocketUrl]
                properties:
                  websocketUrl: {type: string}
                  executionId: {type: string, description: Only of a detached execution}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/KeyReused"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /runners/{runnerId}/websocket:
    parameters:
      - $ref: "#/components/parameters/runnerId"
    get:
      operationId: attach
      summary: Attach to an execution
      description: >-
        The server's text frames are PoseidonMessages, or Messages with `verdict` or a detached execution. The client's frames
        are stdin; with `control`, its text frames are Controls. With `verdict`, every last message has one. A detached
        execution's socket may close without a last message while its program runs on: with 4409, 1012 or 1011.
      parameters:
        - {name: executionID, in: query, required: true, schema: {type: string}}
        - {name: verdict, in: query, schema: {type: boolean}, description: Adds verdict and usage to the last message}
        - name: binary
          in: query
          schema: {type: boolean}
          description: "Sends output exactly, in binary frames: the stream (1 or 2), its offset (8 bytes, big endian), the bytes"
        - {name: control, in: query, schema: {type: boolean}, description: Makes the client's text frames Controls}
        - $ref: "#/components/parameters/stdoutOffset"
        - $ref: "#/components/parameters/stderrOffset"
      responses:
        "101": {description: Attached}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /runners/{runnerId}/executions/{executionId}:
    parameters:
      - $ref: "#/components/parameters/runnerId"
      - $ref: "#/components/parameters/executionId"
    get:
      operationId: getExecution
      summary: Read an execution's record, also after its runner's end
      responses:
        "200": {$ref: "#/components/responses/Execution"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        "410": {$ref: "#/components/responses/Gone"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: cancel
      summary: Kill a program with all its descendants; the answer follows their end
      responses:
        "200": {$ref: "#/components/responses/Execution"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        "410": {$ref: "#/components/responses/Gone"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /runners/{runnerId}/executions/{executionId}/output:
    parameters:
      - $ref: "#/components/parameters/runnerId"
      - $ref: "#/components/parameters/executionId"
    get:
      operationId: output
      summary: Poll a detached execution's retained output; of any other execution it returns none
      parameters:
        - $ref: "#/components/parameters/stdoutOffset"
        - $ref: "#/components/parameters/stderrOffset"
      responses:
        "200":
          description: The output so far
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [execution, stdout, stderr]
                properties:
                  execution: {$ref: "#/components/schemas/Execution"}
                  stdout: {$ref: "#/components/schemas/Excerpt"}
                  stderr: {$ref: "#/components/schemas/Excerpt"}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /runners/{runnerId}/executions/{executionId}/signal:
    parameters:
      - $ref: "#/components/parameters/runnerId"
      - $ref: "#/components/parameters/executionId"
    post:
      operationId: signal
      summary: Send a signal to a program's process group
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [signal]
              properties:
                signal: {$ref: "#/components/schemas/Signal"}
      responses:
        "204": {description: "Sent, or the program has ended"}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        "409": {description: The program has not started, content: {application/json: {schema: {$ref: "#/components/schemas/ClientError"}}}}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}

  /run:
    post:
      operationId: run
      summary: Claim a runner, copy files, run steps on pipes, collect files and release it
      parameters:
        - $ref: "#/components/parameters/caller"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/RunRequest"}}}
      responses:
        "200": &runResult
          description: >-
            What each step did. Outputs and files hold 32 MiB together. Past that stderr is cut first, down to 8 MiB together,
            and always the longest outputs, to one length.
          content: {application/json: {schema: {$ref: "#/components/schemas/RunResult"}}}
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/ClientError"}
        "409": {$ref: "#/components/responses/OtherImage"}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "424": {$ref: "#/components/responses/MissingBlobs"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /runners/{runnerId}/run:
    parameters:
      - $ref: "#/components/parameters/runnerId"
    post:
      operationId: runSteps
      summary: Copy files, run steps on pipes and collect files in a claimed runner, which stays claimed
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/StepsRequest"}}}
      responses:
        "200": *runResult
        "400": {$ref: "#/components/responses/ClientError"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {description: A step is isolated and the runner has a running execution, content: {application/json: {schema: {$ref: "#/components/schemas/ClientError"}}}}
        "410": {$ref: "#/components/responses/Gone"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "424": {$ref: "#/components/responses/MissingBlobs"}
        "429": {$ref: "#/components/responses/TooMany"}
        5XX: {$ref: "#/components/responses/ServerError"}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    poseidonToken: {type: apiKey, in: header, name: Poseidon-Token}

  parameters:
    runnerId: {name: runnerId, in: path, required: true, schema: {type: string}}
    executionId: {name: executionId, in: path, required: true, schema: {type: string}}
    fetch: {name: fetch, in: query, schema: {type: boolean}, description: Rereads from Nomad first}
    pool: {name: pool, in: query, schema: {type: boolean}, description: "Adds the pool's state, which otherwise comes only when it has a problem"}
    privilegedExecution: {name: privilegedExecution, in: query, schema: {type: boolean}, description: Reads as root}
    owner: {name: owner, in: query, schema: {$ref: "#/components/schemas/Owner"}}
    caller: {name: caller, in: query, schema: {type: string}, description: "For an admin, the name of the token whose things are meant. In a claim or a run, that is only the owner of its `snapshotId`"}
    stdoutOffset: {name: stdoutOffset, in: query, schema: {type: integer, minimum: 0}}
    stderrOffset: {name: stderrOffset, in: query, schema: {type: integer, minimum: 0}}
    environmentFilter: {name: executionEnvironmentId, in: query, schema: {type: integer, minimum: 0}}
    label: {name: label, in: query, description: "NAME=VALUE; each must match", schema: {type: array, items: {type: string}}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    after: {name: after, in: query, description: The `next` of the page before, schema: {type: string}}
    idempotencyKey:
      name: Idempotency-Key
      in: header
      schema: {type: string, maxLength: 255}
      description: A repeated request with the same key returns the first one's result

  responses:
    Unauthorized: {description: The token is missing or wrong}
    NoEnvironment: {description: No such environment}
    Execution:
      description: The execution
      content: {application/json: {schema: {$ref: "#/components/schemas/Execution"}}}
    ClientError:
      description: The message names the field or the id
      content: &clientError {application/json: {schema: {$ref: "#/components/schemas/ClientError"}}}
    Forbidden: {description: "The token may not do this, or a page of another origin called a coordinator that has no token", content: *clientError}
    Gone:
      description: "The runner is unknown, not claimed, another caller's, or has ended; the message names the reason of an end"
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [message]
            properties:
              message: {type: string, minLength: 1}
              <<: &finalSnapshot
                snapshotId: {type: string, description: "Of an ended runner with snapshotOnEnd, once its snapshot is stored"}
                snapshotPending: {type: string, description: "In its place, what the snapshot waits for"}
                snapshotError: {type: string, description: "In its place, why there is none"}
    Snapshot:
      description: The snapshot
      content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}
    OtherImage: {description: The snapshot is of another image than the environment's; the message names both, content: *clientError}
    TooLarge: {description: The message names the limit, content: *clientError}
    TooMany:
      description: Too many executions, a full memory budget or a quota of the token; the message names the limit
      headers:
        Retry-After: {required: true, schema: {type: integer, minimum: 1}, description: Seconds}
      content: *clientError
    KeyReused: {description: The Idempotency-Key was used for another request, content: *clientError}
    BadPath: {description: "The path is missing, closed or of the wrong type", content: *clientError}
    MissingBlobs:
      description: The store lacks blobs that the files name. Put them, and repeat the request.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [message, missingBlobs]
            properties:
              message: {type: string, minLength: 1}
              missingBlobs: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Digest"}}
    ServerError:
      description: A retry may help, unless it is a 501, which says that the runner cannot do what a field asks for
      headers:
        Retry-After: {schema: {type: integer, minimum: 1}, description: "Seconds; comes with NOMAD_OVERLOAD, and during a shutdown or reload"}
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [message, errorCode]
            properties:
              message: {type: string, minLength: 1}
              errorCode:
                type: string
                enum: [NOMAD_UNREACHABLE, NOMAD_OVERLOAD, NOMAD_INTERNAL_SERVER_ERROR, PREWARMING_POOL_DEPLETING, UNKNOWN]

  schemas:
    ClientError:
      type: object
      additionalProperties: false
      required: [message]
      properties:
        message: {type: string, minLength: 1}
        quota: {type: string, enum: [max_runners, max_store_mb], description: "In a 429, the token's setting that the request would have passed"}
    Time: {type: string, format: date-time}
    Count: {type: integer, minimum: 0}

    EnvironmentSpec:
      type: object
      required: [image, prewarmingPoolSize, cpuLimit, memoryLimit]
      properties: &environmentSpec
        image: {type: string}
        prewarmingPoolSize: {$ref: "#/components/schemas/Count"}
        cpuLimit: {type: integer, minimum: 1, description: MHz; a weight}
        memoryLimit: {type: integer, minimum: 1, description: MB; a ceiling. A PUT needs at least 16}
        networkAccess: {type: boolean}
        exposedPorts:
          type: array
          nullable: true
          uniqueItems: true
          items: {type: integer, minimum: 0, maximum: 65535}
          description: Ignored without networkAccess
        maxPoolSize:
          type: integer
          nullable: true
          minimum: 0
          description: The pool grows toward it under demand. One that is given is at least prewarmingPoolSize, and one that is kept rises with that.
        runtime: {type: string, nullable: true, description: "One of the Docker engine's, such as runsc"}
        processLimit:
          type: integer
          nullable: true
          minimum: 0
          description: Processes and threads of a runner's programs, up to the setting max_process_limit. Without it, the node decides.
        diskLimit:
          type: integer
          nullable: true
          minimum: 0
          description: MB that a runner may write, up to the setting max_disk_limit_mb. Without it, the setting disk_limit_mb holds.
        user: {type: string, nullable: true, description: "The image's unprivileged account, if it is not called user"}
    Environment:
      type: object
      additionalProperties: false
      required: [id, image, prewarmingPoolSize, cpuLimit, memoryLimit, networkAccess, exposedPorts]
      properties:
        <<: *environmentSpec
        id: {type: integer}
        pool: {$ref: "#/components/schemas/Pool"}
    Pool:
      type: object
      additionalProperties: false
      required: [target, idle, starting, used, waiting, vacant]
      properties:
        target: {$ref: "#/components/schemas/Count"}
        idle: {$ref: "#/components/schemas/Count"}
        starting: {$ref: "#/components/schemas/Count"}
        used: {$ref: "#/components/schemas/Count"}
        waiting: {$ref: "#/components/schemas/Count"}
        vacant: {$ref: "#/components/schemas/Count"}
        sandbox: {type: string, enum: [direct, docker, mixed], description: That of its slots' latest runners; absent while it has none}
        sandboxCause: {type: string, description: Why it is not the direct one}
        problem: {type: string, description: Why the pool cannot fill}
        note: {type: string, description: Such as that each runner reserves its whole memory limit}
    PoolStatistics:
      type: object
      additionalProperties: false
      required: [id, prewarmingPoolSize, idleRunners, usedRunners]
      properties:
        id: {type: integer}
        prewarmingPoolSize: {$ref: "#/components/schemas/Count"}
        idleRunners: {$ref: "#/components/schemas/Count"}
        usedRunners: {$ref: "#/components/schemas/Count"}

    InactivityTimeout: {type: integer, minimum: 0, description: Seconds; 0 is none}
    Wait:
      type: number
      nullable: true
      minimum: 0
      maximum: 3600
      description: Seconds to wait for a runner, in the place of the setting claim_wait; 0 takes only one that is idle now
    Sandbox: {type: string, enum: [direct, docker]}
    Labels: {type: object, maxProperties: 32, additionalProperties: {type: string}}
    KeepAlive: {type: string, enum: [execution], description: A running program counts as activity}
    ClaimRequest:
      type: object
      anyOf: &environmentOrSnapshot [{required: [executionEnvironmentId]}, {required: [snapshotId]}]
      properties:
        executionEnvironmentId: {type: integer, minimum: 0, description: "If it is left out, the snapshot's"}
        snapshotId: {type: string, description: The runner begins with this snapshot's files}
        snapshotOnEnd: {type: boolean, description: "A runner that ends as inactive, drained, preempted or stopped leaves a snapshot"}
        keepAlive: {$ref: "#/components/schemas/KeepAlive"}
        inactivityTimeout: {$ref: "#/components/schemas/InactivityTimeout"}
        labels: {$ref: "#/components/schemas/Labels"}
        wait: {$ref: "#/components/schemas/Wait"}
    Claim:
      type: object
      additionalProperties: false
      required: [runnerId, mappedPorts]
      properties:
        runnerId: {type: string}
        mappedPorts: {$ref: "#/components/schemas/MappedPorts"}
    MappedPorts:
      type: array
      items:
        type: object
        additionalProperties: false
        required: [exposedPort, hostAddress]
        properties:
          exposedPort: {type: integer}
          hostAddress: {type: string}
    Task:
      type: object
      additionalProperties: false
      required: [id, state, nodeId, allocationId, jobId]
      properties: &task
        id: {type: string}
        name: {type: string}
        state: {type: string, enum: [starting, running, idle, claimed, ended]}
        image: {type: string}
        nodeId: {type: string}
        nodeName: {type: string}
        allocationId: {type: string}
        jobId: {type: string}
        created: {$ref: "#/components/schemas/Time"}
        started: {$ref: "#/components/schemas/Time"}
        verdict: {$ref: "#/components/schemas/Verdict"}
    Runner:
      type: object
      additionalProperties: false
      required: [id, state, nodeId, allocationId, jobId, executionEnvironmentId]
      properties:
        <<: [*task, *finalSnapshot]
        executionEnvironmentId: {type: integer}
        sandbox: {$ref: "#/components/schemas/Sandbox"}
        mappedPorts: {$ref: "#/components/schemas/MappedPorts"}
        labels: {$ref: "#/components/schemas/Labels"}
        inactivityTimeout: {$ref: "#/components/schemas/InactivityTimeout"}
        caller: {type: string, description: The name of the token that has claimed it}
        claimed: {$ref: "#/components/schemas/Time"}
        lastActive: {$ref: "#/components/schemas/Time"}
        keepAlive: {$ref: "#/components/schemas/KeepAlive"}
        snapshotOnEnd: {type: boolean}
        executions: {type: array, items: {$ref: "#/components/schemas/Execution"}}
    Snapshot:
      type: object
      additionalProperties: false
      required: [snapshotId, runnerId, executionEnvironmentId, image, imageDigest, size, created, expires]
      properties:
        snapshotId: {type: string}
        runnerId: {type: string}
        executionEnvironmentId: {type: integer}
        image: {type: string}
        imageDigest: {type: string, description: What the image's name stood for}
        labels: {$ref: "#/components/schemas/Labels"}
        size: {type: integer, minimum: 0, description: Bytes in the store}
        created: {$ref: "#/components/schemas/Time"}
        expires: {$ref: "#/components/schemas/Time"}

    Digest: {type: string, pattern: "^sha256:[0-9a-f]{64}$"}
    Owner: {type: string, enum: [root, user], default: root}
    Mode: {type: string, pattern: "^0*[01]?[0-7]{3}$", description: "Octal; by default 0744 for a file and 1777 for a directory"}
    File:
      type: object
      description: It has at most one of content, blob, stdoutOf and linkTarget
      required: [path]
      properties:
        path: {type: string, description: One that ends in / is a directory}
        content: {type: string, format: byte, nullable: true}
        blob: {$ref: "#/components/schemas/Digest"}
        stdoutOf: {type: integer, minimum: 0, description: "Among a step's files, the whole stdout of the earlier step with that index"}
        linkTarget: {type: string, description: Makes it a symbolic link}
        owner: {$ref: "#/components/schemas/Owner"}
        mode: {$ref: "#/components/schemas/Mode"}
    FileEntry:
      type: object
      additionalProperties: false
      required: [name, entryType, size, modificationTime, permissions, owner, group]
      properties:
        name: {type: string}
        entryType: {type: string, minLength: 1, maxLength: 1, description: The letter of ls -l}
        linkTarget: {type: string}
        size: {type: integer}
        modificationTime: {type: integer, description: Unix seconds}
        permissions: {type: string, minLength: 9, maxLength: 9}
        owner: {type: string}
        group: {type: string}

    Program:
      type: object
      description: Has either command or args; an empty command may stand beside args
      properties:
        command: {type: string, nullable: true, description: "Run by /bin/bash -c, or by /bin/sh without bash; an empty one exits with 0"}
        args: {type: array, items: {type: string}, description: Run without a shell}
        environment: {type: object, nullable: true, additionalProperties: {type: string}}
        workingDirectory: {type: string}
        privilegedExecution: {type: boolean, description: Runs as root}
        timeLimit: {type: number, minimum: 0, description: "Seconds; 0 is none, but in a run's step it stands for 60"}
        cpuTimeLimit: {type: number, minimum: 0, description: Seconds of all descendants; 0 is none}
    ExecuteRequest:
      allOf:
        - $ref: "#/components/schemas/Program"
        - type: object
          properties:
            pipes: {type: boolean, description: Replaces the terminal}
            detached: {type: boolean, description: "Starts at once, and outlives its clients"}
            awaitClient: {type: boolean, description: A detached program waits for its first client rather than lose output}
            terminalSize:
              type: object
              properties: &size
                rows: {type: integer, minimum: 0, maximum: 65535}
                columns: {type: integer, minimum: 0, maximum: 65535}
    Execution:
      type: object
      additionalProperties: false
      required: [id, runnerId, command, phase, written]
      properties:
        id: {type: string}
        runnerId: {type: string}
        command: {type: string, description: Its first 200 bytes}
        phase: {type: string, enum: [prepared, running, ended]}
        detached: {type: boolean}
        created: {$ref: "#/components/schemas/Time"}
        started: {$ref: "#/components/schemas/Time"}
        written:
          type: object
          additionalProperties: false
          required: [stdout, stderr]
          properties:
            stdout: {$ref: "#/components/schemas/Count"}
            stderr: {$ref: "#/components/schemas/Count"}
        verdict: {$ref: "#/components/schemas/Verdict"}
        usage: {$ref: "#/components/schemas/Usage"}
    Excerpt:
      type: object
      additionalProperties: false
      required: [content, lost, next]
      properties:
        content: {type: string, format: byte}
        lost: {type: integer, minimum: 0, description: Bytes before the content that are no longer retained}
        next: {type: integer, minimum: 0, description: The offset after the content}
    Signal: {type: string, description: "SIGTERM, TERM or 15"}
    Usage:
      type: object
      additionalProperties: false
      required: [wallMs, cpuMs, peakMemoryBytes]
      properties:
        wallMs: {type: number, minimum: 0}
        cpuMs: {type: number, minimum: 0}
        peakMemoryBytes: {$ref: "#/components/schemas/Count"}

    PoseidonMessage:
      description: A frame of the default stream
      oneOf:
        - type: object
          additionalProperties: false
          required: [type]
          properties:
            type: {type: string, enum: [start, timeout]}
        - type: object
          additionalProperties: false
          required: [type, data]
          properties:
            type: {type: string, enum: [stdout, stderr, error]}
            data: {type: string}
        - type: object
          additionalProperties: false
          required: [type, data]
          properties:
            type: {type: string, enum: [exit]}
            data: {type: integer, minimum: 0, maximum: 255}
    Message:
      description: A text frame with all that is opt-in
      type: object
      additionalProperties: false
      required: [type]
      properties:
        type: {type: string, enum: [start, stdout, stderr, gap, exit, timeout, error]}
        data: {oneOf: [{type: string}, {type: integer, minimum: 0, maximum: 255}]}
        stream: {type: string, enum: [stdout, stderr], description: The one that has the gap}
        lost: {type: integer, minimum: 1, description: The gap's size}
        next: {type: integer, minimum: 1, description: The offset at which to attach again}
        stdinOffset: {type: integer, minimum: 0, description: "In `start`, with `control`: how much input a detached program has got"}
        verdict: {$ref: "#/components/schemas/Verdict"}
        usage: {$ref: "#/components/schemas/Usage"}
    Control:
      type: object
      required: [type]
      properties:
        <<: *size
        type: {type: string, enum: [stdin, eof, signal, resize, cancel]}
        data: {type: string}
        signal: {$ref: "#/components/schemas/Signal"}

    RunRequest:
      allOf:
        - $ref: "#/components/schemas/StepsRequest"
        - type: object
          anyOf: *environmentOrSnapshot
          properties:
            executionEnvironmentId: {type: integer, minimum: 0, description: "If it is left out, the snapshot's"}
            snapshotId: {type: string, description: The runner begins with this snapshot's files}
            wait: {$ref: "#/components/schemas/Wait"}
    StepsRequest:
      type: object
      required: [steps]
      properties:
        files: {type: array, items: {$ref: "#/components/schemas/File"}}
        collect: {type: array, items: {type: string}}
        encoding: {type: string, enum: [text, base64], default: text, description: "Of each step's stdin, stdout and stderr"}
        outputLimit: {type: integer, minimum: 0, default: 1048576, description: Bytes kept of each stream of each step}
        steps:
          type: array
          minItems: 1
          maxItems: 1000
          items:
            allOf:
              - $ref: "#/components/schemas/Step"
              - type: object
                properties:
                  peer:
                    description: Runs beside an isolated step, and each reads what the other prints. Its isolation is fresh unless given.
                    allOf: [{$ref: "#/components/schemas/Step"}]
    Step:
      description: >-
        The four limits need isolation. A memoryLimit, processLimit or writeLimit that is 0 or left out is an equal share of what
        remains of the runner's.
      allOf:
        - $ref: "#/components/schemas/Program"
        - type: object
          properties:
            stdin: {type: string}
            stdinFile: {type: string, description: "The path of a file that is stdin, in the place of stdin"}
            required: {type: boolean, description: Skips the later steps unless this one exits with 0}
            files: {type: array, items: {$ref: "#/components/schemas/File"}, description: Copied before it starts}
            collect: {type: array, items: {type: string}, description: Read after its end}
            isolation: {type: string, enum: [fork, fresh], description: "A sandbox of its own, with the runner's files or the bare image's"}
            memoryLimit: {type: integer, minimum: 0, description: MB}
            stackLimit: {type: integer, minimum: 0, description: "MB; without it, as in the runner"}
            processLimit: {type: integer, minimum: 0, description: Processes and threads}
            writeLimit: {type: integer, minimum: 0, description: Bytes of its output and files}
    RunResult:
      type: object
      additionalProperties: false
      required: [runnerId, steps, files]
      properties:
        runnerId: {type: string}
        steps:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [stdout, stderr]
            properties:
              <<: &stepResult
                skipped: {type: boolean}
                stdout: {type: string}
                stderr: {type: string}
                stdoutTruncated: {type: boolean}
                stderrTruncated: {type: boolean}
                verdict: {$ref: "#/components/schemas/Verdict"}
                usage: {$ref: "#/components/schemas/Usage"}
                leftProcesses: {type: boolean, description: "Of a step that is not isolated, whether any of its descendants lived on"}
                files: {$ref: "#/components/schemas/CollectedFiles"}
              peer: {type: object, additionalProperties: false, required: [stdout, stderr], properties: *stepResult}
              endedFirst: {type: string, enum: [step, peer]}
        files: {$ref: "#/components/schemas/CollectedFiles"}
        warnings: {type: array, items: {type: string}, description: One for each unknown field of the request}
    CollectedFiles:
      type: array
      items:
        type: object
        additionalProperties: false
        required: [path]
        properties:
          path: {type: string}
          content: {type: string, format: byte}
          truncated: {type: boolean}
          error: {type: string, description: Why the file could not be read}

    Reason:
      type: string
      enum: [exited, signaled, timed_out, cpu_exceeded, output_exceeded, cancelled, runner_ended, oom_killed, start_failed, completed, failed,
        released, inactive, surplus, outdated, stopped, restarted, drained, preempted, killed_externally, engine_restarted, node_rebooted, node_lost]
    Verdict:
      type: object
      additionalProperties: false
      required: [reason, expected, time, evidence]
      properties:
        reason: {$ref: "#/components/schemas/Reason"}
        expected: {type: boolean, description: "The program, its client or an operator asked for this ending"}
        time: {$ref: "#/components/schemas/Time"}
        exitCode: {type: integer, description: "If the process was seen to end; after a signal, 128 + the signal"}
        signal: {type: integer}
        cause: {type: string, description: "What the reason alone does not say, such as why a start failed"}
        runnerReason: {$ref: "#/components/schemas/Reason"}
        survivedOomKills: {type: integer, minimum: 1, description: Processes that were killed for memory while an execution ran on}
        inferred: {type: boolean, description: The evidence suggests the reason and does not prove it}
        evidence: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Evidence"}}
    Evidence:
      type: object
      additionalProperties: false
      required: [source, time, fact]
      properties:
        source: {type: string, enum: [kernel, docker, supervisor, driver, nomad, coordinator]}
        time: {$ref: "#/components/schemas/Time"}
        fact: {type: string}
    Lookup:
      type: object
      additionalProperties: false
      required: [id, kind, runners, tasks, timeline]
      properties:
        id: {type: string}
        kind: {type: string, enum: [runner, task, execution, allocation, job]}
        verdict: {$ref: "#/components/schemas/Verdict"}
        runners: {type: array, items: {$ref: "#/components/schemas/Runner"}}
        tasks: {type: array, items: {$ref: "#/components/schemas/Task"}}
        timeline: {type: array, items: {$ref: "#/components/schemas/Evidence"}}
    Event:
      type: object
      additionalProperties: false
      required: [id, kind, subject, verdict]
      properties:
        id: {type: string}
        kind: {type: string, enum: [runner, task, execution]}
        subject: {type: string, description: The id of what ended}
        runnerId: {type: string}
        executionEnvironmentId: {type: integer}
        caller: {type: string, description: The runner's owner}
        allocationId: {type: string}
        jobId: {type: string}
        nodeName: {type: string}
        command: {type: string}
        verdict: {$ref: "#/components/schemas/Verdict"}
        usage: {$ref: "#/components/schemas/Usage"}
        afterGap: {type: boolean, description: Events before this one may be missing}

    Status:
      type: object
      additionalProperties: false
      required: [version, instance, ready, nomad, executionEnvironments, nodes, coordinators, leads]
      properties:
        version: {type: string}
        instance: {type: string, description: New at each start}
        caller:
          type: object
          description: Who has asked. A client is shown no nodes, and only its own environments and claims.
          additionalProperties: false
          required: [name, role]
          properties:
            name: {type: string}
            role: {type: string, enum: [admin, client, observer]}
            environments: {type: array, items: {type: integer}, description: Absent if all are open to it}
            maxRunners: {type: integer}
            maxStoreMb: {type: integer}
        ready: {type: boolean}
        nomad:
          type: object
          additionalProperties: false
          required: [reachable, memoryOversubscription]
          properties:
            reachable: {type: boolean}
            lastList: {$ref: "#/components/schemas/Time"}
            problem: {type: string}
            memoryOversubscription: {type: boolean}
        executionEnvironments: {type: array, items: {$ref: "#/components/schemas/Environment"}}
        nodes: {type: array, items: {$ref: "#/components/schemas/Node"}}
        incomplete: {type: string, description: Why the counts of runners may be too low}
        linkProblem: {type: string, description: "No driver has linked although Nomad sees healthy nodes, so no loss is declared yet"}
        coordinators: {type: array, items: {$ref: "#/components/schemas/Coordinator"}}
        leads: {type: boolean, description: This coordinator leads}
        leader: {type: string, description: The instance that leads}
        alone: {type: string, description: Why no other coordinator can run beside this one}
        leadProblem: {type: string, description: Why this coordinator cannot take part in the election}
    Coordinator:
      type: object
      additionalProperties: false
      required: [instance, host, address, version, started, leader, leaving, links]
      properties:
        instance: {type: string}
        host: {type: string}
        address: {type: string, description: "Of its API, on that host"}
        version: {type: string}
        started: {$ref: "#/components/schemas/Time"}
        leader: {type: boolean}
        leaving: {type: boolean, description: "It shuts down, or has handed over"}
        links: {type: array, items: {type: string}, description: The ids of the nodes whose drivers are linked to it}
    Node:
      type: object
      additionalProperties: false
      required: [id, name, status, draining, linked, idle, used, vacant]
      properties:
        id: {type: string}
        name: {type: string}
        status: {type: string, description: Nomad's}
        draining: {type: boolean, description: It drains or is ineligible}
        scheduling: {type: string, enum: [eligible, ineligible, draining], description: Absent until Nomad has shown the node}
        linked: {type: boolean}
        since: {$ref: "#/components/schemas/Time"}
        driverVersion: {type: string}
        docker: {type: string}
        cgroups: {type: string}
        runtime: {type: string, description: Docker's default runtime}
        gvisor: {type: boolean, description: The default runtime is gVisor}
        runtimeProblem: {type: string, description: Why runners cannot start under the default runtime}
        sandbox: {$ref: "#/components/schemas/Sandbox"}
        ociRuntime: {type: string, description: "What runs the direct sandbox, such as crun 1.8.1"}
        sandboxCause: {type: string, description: Why it is not the direct sandbox with crun}
        sandboxChosen: {type: boolean, description: The operator has chosen Docker's sandbox}
        pendingSnapshots: {type: integer, description: "Snapshots of ended runners that are only on this node, as of its last report"}
        problem: {type: string, description: Why the driver cannot start tasks or grant claims}
        vacant: {$ref: "#/components/schemas/Count"}
        idle: {$ref: "#/components/schemas/Count"}
        used: {$ref: "#/components/schemas/Count"}
    Job:
      type: object
      additionalProperties: false
      required: [id, namespace, type, stopped, placed, groups, tasks]
      properties:
        id: {type: string}
        namespace: {type: string}
        type: {type: string}
        stopped: {type: boolean}
        placed: {type: boolean, description: All that can be placed is placed}
        tasks: {type: array, items: {$ref: "#/components/schemas/Task"}}
        groups:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [name, unplaced, starting, running, stopping, complete, failed, lost, unknown]
            properties:
              name: {type: string}
              unplaced: {$ref: "#/components/schemas/Count"}
              starting: {$ref: "#/components/schemas/Count"}
              running: {$ref: "#/components/schemas/Count"}
              stopping: {$ref: "#/components/schemas/Count"}
              complete: {$ref: "#/components/schemas/Count"}
              failed: {$ref: "#/components/schemas/Count"}
              lost: {$ref: "#/components/schemas/Count"}
              unknown: {$ref: "#/components/schemas/Count"}
              problem: {type: string}
