package doctor

import (
	"cmp"
	"fmt"
	"strings"
)

// String lays the report out for people.
func (r Report) String() string {
	var b strings.Builder
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&b, "%-10s%s\n", name, value)
		}
	}
	entry := func(name, value string) { fmt.Fprintf(&b, "  %-19s%s\n", name, value) }

	field("Kernel", r.Kernel)
	field("Backend", cmp.Or(string(r.Backend), "none"))
	field("Reason", r.Reason)
	field("Remedy", r.Remedy)
	field("Features", strings.Join(r.Features, ", "))
	if r.Cores > 0 {
		field("Cores", fmt.Sprintf("%d by default", r.Cores))
	}

	b.WriteString("\nBackends\n")
	reason, remedy := r.Reason, r.Remedy // as last printed
	for _, trial := range r.Backends {
		switch {
		case trial.Starts:
			entry(string(trial.Name), "starts")
			continue
		case trial.Reason == reason:
			entry(string(trial.Name), "does not start, for the reason above")
		default:
			entry(string(trial.Name), "does not start: "+trial.Reason)
		}
		if trial.Remedy != "" && trial.Remedy != remedy {
			entry("", "remedy: "+trial.Remedy)
		}
		reason, remedy = trial.Reason, trial.Remedy
	}

	b.WriteString("\nLimits\n")
	for _, limit := range r.Limits {
		entry(limit.Name, limit.Value)
		if limit.Advice != "" {
			entry("", "advice: "+limit.Advice)
		}
	}
	return b.String()
}
