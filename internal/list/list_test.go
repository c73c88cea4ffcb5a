package list_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/list"
)

func TestQueueAgreesWithASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var q list.Queue[int]
	var nodes [6]list.Node[int]
	var model []int
	for range 5000 {
		i := random.IntN(len(nodes))
		at := slices.Index(model, i)
		switch op := random.IntN(4); {
		case op < 2 && at < 0:
			nodes[i].Value = i
			q.Push(&nodes[i])
			model = append(model, i)
		case op == 2 && len(model) > 0:
			require.Equal(t, model[0], q.First())
			require.Equal(t, model[0], q.Pop())
			model = model[1:]
		case op == 3:
			require.Equal(t, at >= 0, q.Remove(&nodes[i]))
			model = slices.DeleteFunc(model, func(v int) bool { return v == i })
		}
		require.True(t, slices.Equal(model, slices.Collect(q.All())))
		require.Equal(t, len(model) == 0, q.Empty())
	}
}

func TestStackDeliversInOrderAllThatItAccepted(t *testing.T) {
	type item struct{ sender, n int }
	var s list.Stack[item]
	var accepted, taken [3]int
	var senders sync.WaitGroup
	for sender := range accepted {
		senders.Go(func() {
			for n := &accepted[sender]; *n < 5000 && s.Push(&list.StackNode[item]{Value: item{sender, *n}}); {
				*n++
			}
		})
	}
	take := func(it item) {
		require.Equal(t, taken[it.sender], it.n)
		taken[it.sender]++
	}
	for taken[0] < 1000 {
		s.Drain(take)
	}
	s.Close(take)
	senders.Wait()
	require.Equal(t, accepted, taken)
	require.False(t, s.Push(new(list.StackNode[item])))
}
