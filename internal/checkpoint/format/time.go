package format

import "time"

var (
	firstTime = time.Date(0, time.January, 1, 0, 0, 0, 0, time.UTC)
	lastTime  = time.Date(9998, time.December, 31, 0, 0, 0, 0, time.UTC)
)

// Storable returns t in UTC, moved into the years 0 to 9998. JSON and IDs have four
// digits for the year, and some times are stored again with a margin added.
func Storable(t time.Time) time.Time {
	switch { // in seconds, since a Time wraps around before a file's time does
	case t.Unix() < firstTime.Unix():
		return firstTime
	case t.Unix() >= lastTime.Unix():
		return lastTime
	}
	return t.UTC()
}

// IsStorable is false for some times that JSON reads, such as one whose zone is 24 hours off.
func IsStorable(t time.Time) bool {
	_, err := t.MarshalJSON()
	return err == nil && t.Equal(Storable(t))
}
