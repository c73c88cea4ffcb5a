package h2

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2/hpack"
)

func TestNeverIndexedMarkIsPassedOn(t *testing.T) {
	fields := []hpack.HeaderField{
		{Name: ":method", Value: "GET"}, {Name: ":scheme", Value: "http"}, {Name: ":path", Value: "/"}, {Name: ":authority", Value: "a"},
		{Name: "user-agent", Value: "u"}, {Name: "cookie"}, {Name: "te", Value: "trailers"}, {Name: "content-length", Value: "1"},
		{Name: "authorization", Value: "s"}, {Name: "x-other", Value: "o"},
	}
	r := client(t)
	var h Head
	for _, marked := range fields {
		h.begin(request, DefaultMaxHeaderList)
		for _, f := range fields {
			f.Sensitive = f == marked
			h.add(f)
		}
		marked.Sensitive = true
		for range 3 { // a value is indexed when it is seen again
			r.conn.Request(r.Accept(), RequestHead{Method: h.Method, Authority: []byte("a"), Path: []byte(h.Path)}, &h.Fields, h.Length, false)
			sent, err := r.decoder.DecodeFull(r.conn.Take()[headerSize:])
			require.NoError(t, err)
			assert.True(t, slices.Contains(sent, marked), "%v in %v", marked, sent)
		}
	}
	assert.False(t, h.Fields.Sensitive, "a field that is never indexed anyway costs the others nothing")
}

func TestFieldsThatRecurTogetherAreAllIndexed(t *testing.T) {
	names := []string{"date", "server", "content-type", "cache-control", "vary", "via"}
	for variant := range 500 {
		var e encoder
		e.init()
		var block []byte
		for range 3 {
			block = e.begin(block[:0], false)
			for i, name := range names {
				block = e.field(block, []byte(name), fmt.Append(nil, variant*(i+1), name))
			}
		}
		require.Len(t, block, len(names), "a byte for each field of variant %d", variant)
	}
}
