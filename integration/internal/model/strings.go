package model

import (
	"strconv"
	"strings"
)

func (r *Redis) get(a []string) Reply { return optional(r.find(a[1], "string").text, r.exists(a[1])) }

func (r *Redis) mget(a []string) Reply {
	return each(a[1:], func(key string) Reply {
		if e := r.keys[key]; e != nil && e.form == "string" {
			return bulk(e.text)
		}
		return Reply{}
	})
}

func (r *Redis) getRange(a []string) Reply {
	start, stop, text := parseInt(a[2]), parseInt(a[3]), r.find(a[1], "string").text
	if start >= 0 || start <= stop {
		stop = max(stop, -int64(len(text))) // Unlike a list's, a range that ends too early has the first byte.
	}
	from, to := span(start, stop, len(text))
	return bulk(text[from:to])
}

func (r *Redis) getDel(a []string) Reply {
	old := r.get(a)
	r.remove(a[1])
	return old
}

func (r *Redis) set(a []string) Reply {
	var condition, timing, amount string
	var get bool
	for i := 3; i < len(a); i++ {
		switch option := strings.ToUpper(a[i]); {
		case option == "GET":
			get = true
		case (option == "NX" || option == "XX") && (condition == "" || condition == option):
			condition = option
		case option == "KEEPTTL" && timing == "":
			timing = option
		case (option == "EX" || option == "PX" || option == "EXAT" || option == "PXAT") && timing == "" && i+1 < len(a):
			timing, amount = option, a[i+1]
			i++
		default:
			panic(syntaxError)
		}
	}
	var expiry int64
	if old := r.keys[a[1]]; timing == "KEEPTTL" && old != nil {
		expiry = old.expiry
	} else if timing != "" && timing != "KEEPTTL" {
		base, n, unit := r.now.UnixMilli(), parseInt(amount), int64(1)
		if n <= 0 {
			panic(invalidExpiry(a[0]))
		}
		if timing[0] == 'E' {
			unit = 1000
		}
		if strings.HasSuffix(timing, "AT") {
			base = 0
		}
		expiry = expiryOf(a[0], base, n, unit)
	}
	done, undone := ok, Reply{}
	if get {
		done = r.get(a)
		undone = done
	}
	if condition != "" && r.exists(a[1]) != (condition == "XX") {
		return undone
	}
	r.replace(a[1], a[2], expiry)
	return done
}

func (r *Redis) replace(key, text string, expiry int64) {
	if old := r.keys[key]; old != nil {
		r.setExpiry(old, 0)
	}
	e := &entry{key: key, form: "string", text: text}
	r.setExpiry(e, expiry)
	r.save(e)
	r.Expire(r.now)
}

func (r *Redis) mset(a []string) Reply {
	if len(a)%2 == 0 {
		return failure(wrongArity(a))
	}
	for i := 1; i < len(a); i += 2 {
		r.replace(a[i], a[i+1], 0)
	}
	return ok
}

func (r *Redis) appendText(a []string) Reply {
	e := r.find(a[1], "string")
	e.text += a[2]
	r.save(e)
	return integer(len(e.text))
}

func (r *Redis) add(key string, n int64) Reply {
	e := r.find(key, "string")
	if r.exists(key) {
		n = sum(parseInt(e.text), n)
	}
	e.text = strconv.FormatInt(n, 10)
	r.save(e)
	return integer(n)
}
