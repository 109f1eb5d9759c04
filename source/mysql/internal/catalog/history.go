package catalog

import "slices"

// History is the part of a fingerprint that places a shape in the log.
type History struct {
	// Seen is a position value below which every statement is reflected in the shape. It is 0 if none is known.
	Seen uint64 `json:"seen,omitempty"`
	// Steps are the statements that led to the shape, in order, as far as a log may yet meet them.
	Steps []Step `json:"steps,omitempty"`
	// Carried is how many of the steps are from before the last evolution.
	Carried int `json:"carried,omitempty"`
}

// Step is a statement that did no more to rows than add, drop and rename columns, all at once.
type Step struct {
	// At is the position value of its transaction.
	At      uint64   `json:"at"`
	Dropped []string `json:"dropped,omitempty"`
	// Renamed maps new names to old ones.
	Renamed map[string]string `json:"renamed,omitempty"`
	// Added has what each new column holds in the older rows, as a query gives it but in UTF-8. NULL is nil.
	Added map[string][]byte `json:"added,omitempty"`
}

// After returns the steps from a position value on.
func (h *History) After(position uint64) []Step {
	if i := slices.IndexFunc(h.Steps, func(s Step) bool { return s.At >= position }); i >= 0 {
		return h.Steps[i:]
	}
	return nil
}

// Before returns the name that a column had before some steps. If one of them added it, that is "" and there is a fill.
func Before(steps []Step, name string) (was string, fill []byte) {
	for _, s := range slices.Backward(steps) {
		if fill, added := s.Added[name]; added {
			return "", fill
		}
		if old, renamed := s.Renamed[name]; renamed {
			name = old
		}
	}
	return name, nil
}

// Layout returns the names of the columns that the table had before some steps.
func (s *Shape) Layout(steps []Step) (names []string) {
	add := func(steps []Step, name string) {
		if was, _ := Before(steps, name); was != "" {
			names = append(names, was)
		}
	}
	for _, c := range s.Columns {
		add(steps, c.Name)
	}
	for i, step := range steps {
		for _, name := range step.Dropped {
			add(steps[:i], name)
		}
	}
	return names
}
