package suggest

import "testing"

func TestNearest(t *testing.T) {
	known := []string{"source", "sink", "slot", "schedule", "exclude_columns", "größe", "x"}
	for word, want := range map[string]string{
		"source":         "source",
		"SINK":           "sink",
		"suorce":         "source",
		"snik":           "sink",
		"shedules":       "schedule",
		"excludeColumns": "exclude_columns",
		"grüße":          "größe",
		"slnk":           "sink",
		"destination":    "",
		"y":              "",
		"":               "",
	} {
		if got := Nearest(word, known); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
		}
	}
}

func TestNearestPrefersTheCloserThenTheFirst(t *testing.T) {
	if got := Nearest("orders_1", []string{"orders_22", "orders_2", "orders_3"}); got != "orders_2" {
		t.Errorf("got %q, want orders_2", got)
	}
}

func TestHint(t *testing.T) {
	if got, want := Hint("snk", []string{"sink"}), `; did you mean "sink"?`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := Hint("topic", []string{"sink"}); got != "" {
		t.Errorf("got %q, want no hint", got)
	}
}
