package h2

import "encoding/binary"

// Preface is what a client sends first.
const Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

const (
	headerSize = 9
	flagsAt    = 4
	// maxPayload is the largest frame in either direction. Every peer takes it,
	// and larger ones would only make streams wait longer for each other.
	maxPayload    = 1 << 14
	maxStreamID   = 1<<31 - 1
	maxWindow     = 1<<31 - 1
	initialWindow = 1<<16 - 1
	tableSize     = 4096 // of header compression, until a setting says otherwise
)

type frameType uint8

const (
	frameData frameType = iota
	frameHeaders
	framePriority
	frameReset
	frameSettings
	framePushPromise
	framePing
	frameGoAway
	frameWindowUpdate
	frameContinuation
)

const (
	flagEndStream  = 0x01
	flagAck        = 0x01
	flagEndHeaders = 0x04
	flagPadded     = 0x08
	flagPriority   = 0x20
)

const (
	settingTableSize = iota + 1
	settingEnablePush
	settingMaxStreams
	settingInitialWindow
	settingMaxFrameSize
	settingMaxHeaderList
)

// A header is the fixed start of a frame.
type header struct {
	length int
	stream uint32
	kind   frameType
	flags  uint8
}

func (h header) has(flag uint8) bool { return h.flags&flag != 0 }

func parseHeader(p []byte) header {
	word := binary.BigEndian.Uint32(p)
	return header{length: int(word >> 8), kind: frameType(word), flags: p[flagsAt], stream: uint31(p[5:])}
}

// uint31 reads a number whose top bit is reserved.
func uint31(p []byte) uint32 { return binary.BigEndian.Uint32(p) &^ (1 << 31) }

func appendHeader(out []byte, length int, kind frameType, flags uint8, stream uint32) []byte {
	return append(out, byte(length>>16), byte(length>>8), byte(length), byte(kind), flags,
		byte(stream>>24), byte(stream>>16), byte(stream>>8), byte(stream))
}

// appendWord appends a frame whose payload is one number.
func appendWord(out []byte, kind frameType, stream, word uint32) []byte {
	return binary.BigEndian.AppendUint32(appendHeader(out, 4, kind, 0, stream), word)
}

func appendSetting(out []byte, id uint16, value int) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(out, id), uint32(value))
}
