package fleet

import "nereus/shared/link"

// Pool is an environment with its present counts, which cover all coordinators.
type Pool struct {
	Definition
	// Target is PoolSize, or more while the pool follows demand.
	Target                        int
	Idle, Used, Starting, Waiting int
	// Vacant is how many slots wait, without a runner, to be filled.
	Vacant int
	// Direct and Docker count the slots by the sandbox of their latest runner.
	Direct, Docker int
	// Uncounted is how many slots are on nodes that have not linked since the start, or only to others. Their runners are in no count.
	Uncounted int
	// Problem is why the pool is not filling, or why its counts are too low.
	Problem string
}

// Pool is a view of one environment.
func (f *Fleet) Pool(environment int) (Pool, bool) {
	e := f.environments[environment]
	if e == nil || e.definition == nil {
		return Pool{}, false
	}
	stock := f.stockOf(environment)
	view := Pool{
		Definition: *e.definition, Target: e.definition.PoolSize, Problem: f.problem(e),
		Idle: stock.count(idle), Used: stock.count(used), Waiting: f.waitingFor(environment) + f.demandOfOthers(environment).waiting,
		Starting: stock.count(starting) + stock.count(refilling) + stock.count(pending) + stock.count(blocked), Uncounted: stock.blindSpots.uncounted,
		Vacant: stock.vacancies, Direct: stock.bySandbox[link.Direct], Docker: stock.bySandbox[link.Docker],
	}
	if n := f.needs[environment]; n != nil {
		view.Target += n.extra()
	}
	if p := f.pools[environment]; p != nil {
		view.Starting += len(p.dispatching)
	}
	return view, true
}

// Images names the image of each environment, in order of id.
func (f *Fleet) Images() link.KeepImages {
	keep := link.KeepImages{Incomplete: !f.HasListed()}
	for _, id := range sortedKeys(f.environments) {
		if definition := f.environments[id].definition; definition != nil && definition.Image == "" {
			keep.Incomplete = true
		} else if definition != nil {
			keep.Images = append(keep.Images, definition.Image)
		}
	}
	return keep
}

// Pools is a view of every environment, in order of id.
func (f *Fleet) Pools() []Pool {
	var pools []Pool
	for _, id := range sortedKeys(f.environments) {
		if p, ok := f.Pool(id); ok {
			pools = append(pools, p)
		}
	}
	return pools
}
