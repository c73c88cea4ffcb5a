package fs_test

import (
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
)

var (
	benchDir  = flag.String("direct.dir", "", "directory for the file of BenchmarkDirectRandomRead (default: the temporary one)")
	benchSize = flag.Int("direct.size", 256, "size of that file, in MiB")
)

// BenchmarkDirectRandomRead reads random 4 KiB blocks, 32 at a time, on one core.
// PERCORE_BACKEND chooses the backend. The same load from fio is
//
//	fio --name=r --ioengine=io_uring --direct=1 --rw=randread --bs=4k --iodepth=32 \
//		--norandommap --size=256m --time_based --runtime=5 --directory=DIR
func BenchmarkDirectRandomRead(b *testing.B) {
	const block, depth = 4096, 32
	require.Positive(b, *benchSize, "-direct.size")
	file, err := os.CreateTemp(*benchDir, "percore-bench-")
	require.NoError(b, err)
	defer os.Remove(file.Name())
	chunk := noise(1 << 20)
	for range *benchSize {
		_, err := file.Write(chunk)
		require.NoError(b, err)
	}
	require.NoError(b, errors.Join(file.Sync(), file.Close()))
	blocks := int64(*benchSize) << 20 / block

	err = core.Run(b.Context(), core.Config{Cores: 1}, func(task *core.Task) error {
		f, err := fs.OpenFile(file.Name(), fs.O_RDONLY|fs.O_DIRECT, 0).Await(task)
		if err != nil {
			return err
		}
		defer f.Close()
		readers, left := core.NewJoinSet[struct{}](task), b.N
		defer readers.Close()
		for range depth {
			p := f.NewBuffer(block).Bytes()
			readers.Go(func(task *core.Task) (_ struct{}, err error) {
				for err == nil && left > 0 {
					left--
					_, err = f.ReadAt(p, rand.Int64N(blocks)*block).Await(task)
				}
				return struct{}{}, err
			})
		}
		b.ReportAllocs()
		b.SetBytes(block)
		b.ResetTimer()
		defer b.StopTimer()
		return errorOf(task, readers.Wait())
	})
	if errors.Is(err, fs.ErrNoDirect) {
		b.Skip(err)
	}
	require.NoError(b, err)
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "IOPS")
}
