package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/sink/kafka/internal/cluster"
	"github.com/rowtide/rowtide/sink/kafka/internal/records"
)

// Check lists what stands in the way of writing the tables. A cluster that cannot be reached is an error.
func (s *Sink) Check(ctx context.Context, text string, tables []sink.Table) (problems []change.Problem, err error) {
	m, err := s.readMemo(ctx, text)
	if err != nil {
		return nil, err
	}
	claimed := map[string]sink.Table{}
	for _, t := range tables {
		name := s.events.TopicOf(t)
		// Kafka refuses a name that differs from another only by dots for underscores.
		alike := strings.ReplaceAll(name, ".", "_")
		if first, clash := claimed[alike]; clash {
			message := fmt.Sprintf("%s and %s would both be the Kafka topic %s", first.ID(), t.ID(), name)
			if other := s.events.TopicOf(first); other != name {
				message = fmt.Sprintf("%s and %s would be the topics %s and %s, which Kafka cannot tell apart", first.ID(), t.ID(), other, name)
			}
			problems = append(problems, change.Problem{Table: t.ID(), Message: message, Fix: "give one of them another name with `rename`"})
			continue
		}
		claimed[alike] = t
		found, err := s.survey(ctx, t, m.Topics[name], false)
		if errors.Is(err, cluster.UnknownTopic) {
			err = s.client.Create(ctx, s.plan(t), true)
		}
		problems = append(problems, found.problems...)
		if _, local := change.Classify(err); local {
			problems = append(problems, change.Problem{Table: t.ID(), Message: err.Error()})
		} else if err != nil {
			return nil, err
		}
	}
	return problems, nil
}

// survey is what was found of a topic that exists.
type survey struct {
	table sink.Table
	name  string
	ends  []int64
	// known is true if the note still describes it.
	known    bool
	problems []change.Problem
	// epochs holds the highest epoch of each producer id among the last records.
	epochs map[int64]int16
}

func (f *survey) report(warning bool, state, fix string) {
	f.problems = append(f.problems, change.Problem{Table: f.table.ID(), Warning: warning, Message: "the Kafka topic " + f.name + " " + state, Fix: fix})
}

const elsewhere = "delete the topic, or choose another with `rename`, `topic` or the URL's prefix"

// survey reads the topic's last records only if it is thorough, or the note does not vouch for them.
func (s *Sink) survey(ctx context.Context, t sink.Table, n note, thorough bool) (f survey, err error) {
	f = survey{table: t, name: s.events.TopicOf(t)}
	layout, ends, err := s.locate(ctx, f.name)
	if err != nil {
		return f, err
	}
	if len(layout.Denied) > 0 {
		f.report(false, "is closed to this user", "allow it "+strings.Join(layout.Denied, " and ")+" on the topic")
		return f, nil
	}
	settings, err := s.client.Settings(ctx, f.name)
	if err != nil {
		return f, err
	}
	switch _, chosen := s.config.Settings["cleanup.policy"]; {
	case t.Append && settings.Compacts:
		f.report(false, "is compacted, which would lose the history that `mode: append` keeps", "set its cleanup.policy to delete")
	case !t.Append && settings.Expires && !chosen:
		f.report(true, "drops old records, so a new consumer may miss rows that have not changed", "set its cleanup.policy to compact")
	}

	ours := n.Mark.sameOwner(markOf(t)) && len(n.Ends) <= len(ends)
	for p := 0; ours && p < len(n.Ends); p++ {
		ours = n.Ends[p] <= ends[p]
	}
	f.ends, f.known = ends, ours && len(n.Ends) == len(ends)
	switch {
	case ours && !f.known && (note{Ends: ends}).written():
		f.report(false, fmt.Sprintf("has %d partitions and had %d, so the records of a key would lie in two, in no order", len(ends), len(n.Ends)), elsewhere)
	case thorough || !f.known || n.Mark != markOf(t):
		err = s.surveyRecords(ctx, &f, layout)
	}
	return f, err
}

// surveyRecords decides by a topic's last records whether it may be taken.
func (s *Sink) surveyRecords(ctx context.Context, f *survey, layout cluster.Topic) error {
	var (
		unmarked, welcome, misplaced bool
		rival                        mark
	)
	own := markOf(f.table)
	f.epochs = map[int64]int16{}
	err := s.lastRecords(ctx, layout, f.ends, func(p int, r *cluster.Record) {
		f.epochs[r.Producer.ID] = max(f.epochs[r.Producer.ID], r.Producer.Epoch)
		switch m := mark(r.Header(ownerHeader)); {
		case m == "":
			unmarked = true
		case own.sameOwner(m) || own.shares() && m.shares():
			welcome = true
		default:
			rival = m
		}
		misplaced = misplaced || r.Key != nil && r.Value != nil && records.Partition(r.Key, len(f.ends)) != p
	})
	switch {
	case err != nil:
		return err
	case rival != "":
		f.report(false, fmt.Sprintf("belongs to another pipeline, %.50q", rival), elsewhere+"; pipelines can share one only if each has `sweep: false`")
	case f.known:
	case unmarked && !welcome && !f.table.Adopt:
		f.report(false, "holds records that rowtide did not write", elsewhere+"; to take over from another tool, use `start`")
	case misplaced:
		f.report(false, "holds keys outside the partitions that Java's producer would choose, so the records of a key would lie in two", elsewhere)
	}
	return nil
}
