package records

import (
	"bytes"
	"math"
	"testing"

	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/protocol"
)

// FuzzBatch reads a batch back with kafka-go.
func FuzzBatch(f *testing.F) {
	for codec := range uint8(5) {
		f.Add([]byte("key"), bytes.Repeat([]byte("value"), 30), "name", uint8(70), codec)
	}
	f.Fuzz(func(t *testing.T, key, value []byte, name string, more, codec uint8) {
		var b Batch
		for range int(more) + 1 {
			b.Add(key, value, []Header{{Name: name, Value: key}}, math.MaxInt)
		}
		if err := b.Pack(compress.Compression(codec % 5)); err != nil {
			t.Fatal(err)
		}
		var set protocol.RecordSet
		if _, err := set.ReadFrom(bytes.NewBuffer(b.Stamp(Producer{ID: 1}, 0, 1))); err != nil {
			t.Fatal(err)
		}
		for i := range int64(b.Count) {
			r, err := set.Records.ReadRecord()
			if err != nil {
				t.Fatal(err)
			}
			gotKey, _ := protocol.ReadAll(r.Key)
			gotValue, _ := protocol.ReadAll(r.Value)
			if r.Offset != i || !bytes.Equal(gotKey, key) || !bytes.Equal(gotValue, value) || r.Headers[0].Key != name || !bytes.Equal(r.Headers[0].Value, key) {
				t.Fatalf("record %d is %q: %q, %+v", i, gotKey, gotValue, r)
			}
		}
	})
}
