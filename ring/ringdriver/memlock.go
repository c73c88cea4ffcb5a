package ringdriver

import (
	"math/bits"
	"os"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/ring"
)

// LockedPerCore is the most locked memory that any kernel charges for a driver of
// the default size, with pages of 4 KiB.
const LockedPerCore = 160 << 10

const (
	sqeBytes, cqeBytes, bufferEntryBytes = 64, 16, 16
	// ringHeaderBytes precede the completions, in the same pages.
	ringHeaderBytes = 320
	// maxEntries is the size of the largest ring.
	maxEntries = 32768
)

// LockedShare returns the locked memory that each of so many drivers may take if
// the last is to have as much as the first, or zero if the limit does not bind.
func LockedShare(drivers int, o Options) int {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return 0
	}
	need := ringBytes(o.Entries, socketCompletions) + bufferRingBytes(o.Buffers)
	if limit.Cur >= uint64(drivers*need) || !charged(int(limit.Cur)) {
		return 0
	}
	return max(int(limit.Cur)/drivers, 1)
}

// charged reports whether rings count against limit: many kernels do not charge
// for them, and none does with CAP_IPC_LOCK.
func charged(limit int) bool {
	if entries := limit/sqeBytes + 1; entries <= maxEntries {
		// A ring that is over the limit takes nothing, whether it is refused or not.
		r, err := ring.New(ring.Config{Entries: uint32(entries)})
		return err != nil || r.Close() != nil
	}
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	return err != nil || capabilities[0].Effective&(1<<unix.CAP_IPC_LOCK) == 0
}

// entriesWithin returns the size of the largest ring that leaves room in o's
// share for the given bytes.
func (o Options) entriesWithin(completionFactor, reserved int) int {
	entries := o.Entries
	for o.LockedShare > 0 && entries > minEntries && ringBytes(entries, completionFactor)+reserved > o.LockedShare {
		entries /= 2
	}
	return entries
}

// buffersWithin returns the most buffers whose ring takes a quarter of o's share
// or one page, or zero if a ring would be left with no room.
func (o Options) buffersWithin() int {
	if o.LockedShare == 0 {
		return o.Buffers
	}
	buffers := o.Buffers
	for bufferRingBytes(buffers) > max(o.LockedShare/4, os.Getpagesize()) {
		buffers /= 2
	}
	if bufferRingBytes(buffers)+ringBytes(minEntries, socketCompletions) > o.LockedShare {
		return 0
	}
	return buffers
}

func ringBytes(entries, completionFactor int) int {
	entries = powerOfTwo(entries)
	const indexBytes = 4
	return wholePages(entries*sqeBytes) + wholePages(ringHeaderBytes+entries*(max(completionFactor, 2)*cqeBytes+indexBytes))
}

func bufferRingBytes(buffers int) int { return wholePages(powerOfTwo(buffers) * bufferEntryBytes) }

func powerOfTwo(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }

func wholePages(n int) int {
	page := os.Getpagesize()
	return (n + page - 1) / page * page
}
