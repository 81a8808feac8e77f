package etcd

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyComingCloserToPromotionCountsAsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ahead progress
		unstarted, started := Member{ID: 1}, Member{ID: 1, Name: "a"}
		for i, look := range []struct {
			learner Member
			lag     uint64
			idle    time.Duration
		}{
			{unstarted, unknownLag, 0}, {unstarted, unknownLag, 1},
			{started, unknownLag, 0}, {started, 900, 0}, {started, unknownLag, 1}, {started, 900, 2},
			{started, 0, 0}, {started, 3, 1}, {started, 0, 2},
			{Member{ID: 2, Name: "b"}, 5, 0},
		} {
			assert.Equal(t, look.idle*time.Minute, ahead.idle(look.learner, look.lag), "look %d", i)
			time.Sleep(time.Minute)
		}
	})
}
