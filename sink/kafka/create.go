package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/sink/kafka/internal/cluster"
	"github.com/rowtide/rowtide/sink/kafka/internal/records"
)

// Create makes a table's topic, or takes the one that is there, whose settings it leaves alone.
func (s *Sink) Create(ctx context.Context, t sink.Table) error {
	to, err := s.take(ctx, t)
	if err != nil {
		return err
	}
	defer to.release()
	if _, err = s.client.Describe(ctx, to.name); errors.Is(err, cluster.UnknownTopic) {
		err = s.client.Create(ctx, s.plan(t), false)
	}
	if err != nil {
		return err
	}
	var found survey
	// The brokers hear of a new topic one by one.
	if err := cluster.Insist(ctx, cluster.Patiently, func() (err error) {
		found, err = s.survey(ctx, t, to.note, true)
		return err
	}); err != nil {
		return err
	}
	for _, p := range found.problems {
		if !p.Warning {
			return change.TableErrorf("%s: %s", p.Message, p.Fix)
		}
	}
	// A load needs nothing of the past, so it need not wait to be refused for an epoch that a restored state forgot.
	if err := to.ledger.revive(ctx, func(own records.Producer) bool {
		epoch, seen := found.epochs[own.ID]
		used := slices.ContainsFunc(to.partitions, func(p partition) bool { return p.producer == own && (p.settled || p.spent) })
		return seen && (epoch > own.Epoch || epoch == own.Epoch && !used)
	}); err != nil {
		return err
	}
	if !found.known || to.lost != nil {
		// A sequence of the current epoch may live on in the broker, if the topic was not made anew after all.
		for _, p := range to.partitions {
			if p.settled || p.spent {
				if _, err := to.ledger.above(ctx, p.producer); err != nil {
					return err
				}
			}
		}
		to.partitions, to.strayed, to.lost = make([]partition, len(found.ends)), false, nil
		to.note = note{Ends: found.ends, Watch: make([]int64, len(found.ends)), Since: to.ledger.producer()}
		if !to.note.written() {
			to.note.Low = noKeys
		}
	}
	if !t.Sweep {
		// Others may write here, and no save need be spent on keeping it.
		to.note.Low = lsn.Version{}
	}
	to.note.Mark, to.note.Schemas, to.fresh, to.encoder = markOf(t), to.schemas, false, nil
	return to.ledger.put(to.name, to.note, true)
}

func (s *Sink) plan(t sink.Table) cluster.Plan {
	settings := map[string]string{"cleanup.policy": "compact"}
	maps.Copy(settings, s.config.Settings)
	if t.Append {
		settings["cleanup.policy"] = "delete"
	}
	return cluster.Plan{Name: s.events.TopicOf(t), Partitions: s.config.Partitions, Replication: s.config.Replication, Settings: settings}
}
