package web_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"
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
