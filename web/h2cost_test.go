package web_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

// together sends the frames that write makes in one segment.
func (h *h2Line) together(write func()) {
	wire, frames := h.Framer, new(bytes.Buffer)
	h.Framer = http2.NewFramer(frames, nil)
	write()
	h.Framer = wire
	_, err := h.Write(frames.Bytes())
	require.NoError(h.t, err)
}

// segments counts those with data that have arrived.
func (h *h2Line) segments() (n uint32) {
	raw, err := h.SyscallConn()
	require.NoError(h.t, err)
	require.NoError(h.t, raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		require.NoError(h.t, err)
		n = info.Data_segs_in
	}))
	return n
}

func TestHTTP2FramesThatAreReadyTogetherLeaveTogether(t *testing.T) {
	eachSite(t, func(s site) {
		p, proxy := s.h2Puppet()
		h := s.dialH2(proxy).fields(1, true, h2Get)
		up := p.acceptH2()
		up.skipTo("HEADERS 1")
		h.sync()
		up.sync()
		down0, up0 := h.segments(), up.segments()
		h.together(func() {
			for id := uint32(3); id <= 201; id += 2 {
				h.fields(id, false, h2GRPC).data(id, true, "question")
			}
		})
		up.skipTo("DATA 201")
		up.together(func() {
			for id := uint32(3); id <= 201; id += 2 {
				up.fields(id, false, ":status=200").data(id, false, "answer").fields(id, true, "grpc-status=0")
			}
		})
		h.skipTo("HEADERS 201 grpc-status=0 end")
		assert.EqualValues(s, 1, up.segments()-up0)
		assert.EqualValues(s, 1, h.segments()-down0)
	})
}

// It is not parallel, since it counts the allocations of the whole process.
func TestHTTP2RequestWithIndexedFieldsAllocatesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("-short goes with -race, under which pools drop what they are given")
	}
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		s := newSite(t, backend)
		server := s.serve(echoPath)
		for name, address := range map[string]string{"server": server, "to HTTP/1.1": s.proxyTo(server), "to HTTP/2": s.proxyTo("h2c://" + server)} {
			h := s.dialH2(address).fields(1, true, h2Get)
			h.skipTo("DATA 1")
			request := []byte{0, 0, 4, byte(http2.FrameHeaders), 5, 0, 0, 0, 0, 0x82, 0x86, 0x84, 0xbe}
			head, id := make([]byte, 9), uint32(1)
			allocations := testing.AllocsPerRun(200, func() {
				id += 2
				binary.BigEndian.PutUint32(request[5:], id)
				_, err := h.Write(request)
				for head[3] = 0xff; err == nil && head[3] != byte(http2.FrameData); {
					_, err = io.ReadFull(h.in, head)
					_, _ = h.in.Discard(int(head[2]))
				}
				if err != nil {
					t.Fatal(err)
				}
			})
			assert.Zero(t, allocations, name)
		}
	})
}
