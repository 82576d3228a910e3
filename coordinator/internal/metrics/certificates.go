package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"nereus/coordinator/internal/pemfiles"
)

// Certificates gives the expiries of those in use, by what they are used for.
type Certificates map[string]func() pemfiles.Expiries

// Describe names nothing, as state's does.
func (Certificates) Describe(chan<- *prometheus.Desc) {}

// Collect reads them at each scrape, and so follows a renewal.
func (c Certificates) Collect(out chan<- prometheus.Metric) {
	for use, expiries := range c {
		for file, expiry := range expiries() {
			gauges{out, prometheus.Labels{"use": use, "file": file}}.
				set("certificate_expiry_timestamp_seconds", "When the first of a file's certificates expires.", float64(expiry.Unix()))
		}
	}
}
