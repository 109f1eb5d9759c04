package change

import "testing"

func TestDecimalWidthFollowsPrecision(t *testing.T) {
	for precision, want := range map[int]int{1: 4, 9: 4, 10: 8, 18: 8, 19: 16, 38: 16, 39: 32, 76: 32} {
		if got := (Type{Kind: Decimal, Precision: precision}).Width(); got != want {
			t.Errorf("precision %d takes %d bytes, want %d", precision, got, want)
		}
	}
}

func TestKeyAndPlacingColumnsIdentifyARow(t *testing.T) {
	table := Table{Key: []string{"id"}, Columns: []Column{{Name: "note"}, {Name: "id"}, {Name: "day", Places: true}}}
	for name, want := range map[string]bool{"note": false, "id": true, "day": true} {
		if got := table.Identifies(table.Index(name)); got != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}
