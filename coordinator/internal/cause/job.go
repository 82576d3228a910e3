package cause

// Job is Nomad's record of a job.
type Job struct {
	ID, Namespace, Type        string
	Stop                       bool
	TaskGroups                 []TaskGroup
	ParameterizedJob, Periodic *struct{}
	Dispatched                 bool // a dispatched child keeps its parent's ParameterizedJob
	ModifyIndex                uint64
}

// TaskGroup is what a job wants of one group.
type TaskGroup struct {
	Name  string
	Count int
}

// Parent reports whether the job only launches others, whose ids are its own, a slash, and more.
func (j Job) Parent() bool { return j.ParameterizedJob != nil && !j.Dispatched || j.Periodic != nil }

// EveryNode reports whether the job is meant for each node that passes its constraints, whatever its counts.
func (j Job) EveryNode() bool { return j.Type == "system" || j.Type == "sysbatch" }
