package callers

// expectation is a request, with the status that it gets from the Owner, the Stranger and the Observer. Its placeholders stand
// for the owner's Belongings, but {own} for a runner of whoever asks.
type expectation struct {
	request, body             string
	owner, stranger, observer int
}

const (
	steps       = `"steps": [{"command": "true"}]`
	blobAsFile  = `[{"path": "copy", "blob": "{blob}"}]`
	environment = `{"image": "none", "prewarmingPoolSize": 0, "cpuLimit": 20, "memoryLimit": 64}`
)

// expectations cover every route of the OpenAPI document. The owner sends them in this order, so those that end something come last.
var expectations = []expectation{
	{"GET /health", "", 204, 204, 204},
	{"GET /version", "", 200, 200, 200},
	{"GET /live", "", 204, 204, 204},
	{"GET /ready", "", 204, 204, 204},
	{"GET /openapi.yaml", "", 200, 200, 200},
	{"GET /status", "", 200, 200, 200},
	{"GET /events", "", 200, 200, 403},
	{"GET /lookup/{runner}", "", 200, 404, 403},
	{"GET /lookup/{execution}", "", 200, 404, 403},
	{"GET /lookup/{allocation}", "", 200, 404, 403},
	{"GET /lookup/{shortAllocation}", "", 200, 404, 403},
	{"GET /lookup/{job}", "", 200, 404, 403},
	{"GET /jobs/{job}", "", 403, 403, 403},

	{"GET /statistics/execution-environments", "", 200, 200, 200},
	{"GET /execution-environments?pool=true", "", 200, 200, 200},
	{"GET /execution-environments/1?pool=true", "", 200, 200, 200},
	{"GET /execution-environments/99", "", 404, 403, 404},
	{"PUT /execution-environments/99", environment, 403, 403, 403},
	{"DELETE /execution-environments/99", "", 403, 403, 403},

	{"POST /runners", `{"executionEnvironmentId": 99}`, 404, 403, 403},
	{"POST /runners", `{"snapshotId": "{snapshot}", "inactivityTimeout": 1}`, 200, 404, 403},
	{"POST /runners?caller=course-a", `{"snapshotId": "{snapshot}", "inactivityTimeout": 1}`, 200, 403, 403},
	{"POST /runners?caller=course-c", `{"executionEnvironmentId": 1}`, 403, 403, 403},
	{"POST /run?caller=course-c", `{"executionEnvironmentId": 1, ` + steps + `}`, 403, 403, 403},
	{"POST /run?caller=course-a", `{"snapshotId": "{snapshot}", ` + steps + `}`, 200, 403, 403},
	{"POST /run", `{"executionEnvironmentId": 99, ` + steps + `}`, 404, 403, 403},
	{"POST /runners", `{"snapshotId": "../course-a/{snapshot}"}`, 404, 404, 403},
	{"POST /run", `{"snapshotId": "{snapshot}", ` + steps + `}`, 200, 404, 403},
	{"POST /run", `{"executionEnvironmentId": 1, "files": ` + blobAsFile + `, ` + steps + `}`, 200, 424, 403},
	{"POST /run", `{"executionEnvironmentId": 1, "steps": [{"command": "true", "isolation": "fresh", "files": ` + blobAsFile + `}]}`, 200, 424, 403},
	{"GET /runners", "", 200, 200, 403},
	{"GET /runners?caller=course-a", "", 200, 403, 403},
	{"GET /runners/{runner}", "", 200, 410, 403},
	{"PATCH /runners/{runner}", `{"inactivityTimeout": 600}`, 204, 410, 403},
	{"POST /runners/{runner}/run", `{` + steps + `}`, 200, 410, 403},
	{"POST /runners/{own}/run", `{"files": ` + blobAsFile + `, ` + steps + `}`, 200, 424, 403},

	{"GET /runners/{runner}/files", "", 200, 410, 403},
	{"GET /runners/{runner}/files/raw?path=file", "", 200, 410, 403},
	{"GET /runners/{runner}/files/archive?path=.", "", 200, 410, 403},
	{"PUT /runners/{runner}/files/raw?path=file", "changed", 204, 410, 403},
	{"PUT /runners/{runner}/files/archive?path=.", string(make([]byte, 1024)), 204, 410, 403},
	{"PATCH /runners/{runner}/files", `{"delete": ["file"]}`, 204, 410, 403},
	{"PATCH /runners/{own}/files", `{"copy": ` + blobAsFile + `}`, 204, 424, 403},

	{"POST /runners/{runner}/execute", `{"command": "true"}`, 200, 410, 403},
	{"GET /runners/{runner}/websocket?executionID={execution}", "", 101, 410, 403},
	{"GET /runners/{own}/websocket?executionID={execution}", "", 101, 404, 403},
	{"GET /runners/{runner}/executions/{execution}", "", 200, 410, 403},
	{"GET /runners/{own}/executions/{execution}", "", 200, 404, 403},
	{"GET /runners/{runner}/executions/{execution}/output", "", 200, 410, 403},
	{"GET /runners/{own}/executions/{execution}/output", "", 200, 404, 403},
	{"POST /runners/{own}/executions/{execution}/signal", `{"signal": "SIGCONT"}`, 204, 404, 403},
	{"POST /runners/{runner}/executions/{execution}/signal", `{"signal": "SIGKILL"}`, 204, 410, 403},
	{"DELETE /runners/{runner}/executions/{execution}", "", 200, 410, 403},
	{"DELETE /runners/{own}/executions/{execution}", "", 200, 404, 403},

	{"POST /runners/{runner}/snapshots", `{}`, 200, 410, 403},
	{"POST /runners/{own}/snapshots?caller=course-c", `{}`, 403, 403, 403},
	{"GET /snapshots", "", 200, 200, 403},
	{"GET /snapshots?runnerId={runner}", "", 200, 200, 403},
	{"GET /snapshots?caller=course-a", "", 200, 403, 403},
	{"GET /snapshots/{snapshot}", "", 200, 404, 403},
	{"GET /snapshots/{snapshot}?caller=course-a", "", 200, 403, 403},
	{"DELETE /snapshots/{snapshot}", "", 204, 404, 403},

	{"HEAD /blobs/{blob}", "", 200, 404, 403},
	{"GET /blobs/{blob}", "", 200, 404, 403},
	{"GET /blobs/{blob}?caller=course-a", "", 200, 403, 403},
	{"PUT /blobs/{blob}", "other content", 400, 400, 403},
	{"DELETE /blobs/{blob}", "", 204, 404, 403},

	{"DELETE /runners/{runner}", "", 204, 410, 403},
}
