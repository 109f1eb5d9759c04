//go:build debezium

package main

import "testing"

func TestDebezium(t *testing.T) {
	h := newHarness(t)
	for _, title := range []string{"postgres to kafka mixed", "mysql to kafka latency", "mysql to kafka load"} {
		t.Run(title, func(t *testing.T) {
			s := tiny(t, title)
			s.contenders = s.contenders[1:]
			checkScenario(t, h, s)
		})
	}
}
