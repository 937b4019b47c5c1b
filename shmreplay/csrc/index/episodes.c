#include "index/episodes.h"

#define BLOCK 64 /* seeks that go a hop at a time together, so that their cache misses overlap */

static int64_t hinted_step_from(int64_t step) {
    return (step + HINT_SPACING - 1) / HINT_SPACING * HINT_SPACING;
}

/* The nearest known row at or after a step of the episode whose newest row is `newest`. */
static const Link *landing_for(const Buffer *b, const Link *newest, int64_t step) {
    for (step = hinted_step_from(step); step < newest->step; step += HINT_SPACING) {
        const Link *link = &b->links[*hint_for(b, newest->episode, step)];
        if (link->episode == newest->episode && link->step == step && link->key != NO_KEY)
            return link;
        pulse(b, step / HINT_SPACING);
    }
    return newest;
}

static void seek_block(const Buffer *b, const Ring *ring, int64_t *keys, const int64_t *steps,
                       int count) {
    const uint32_t *hints[BLOCK];
    int64_t hops[BLOCK], most = 0;
    for (int i = 0; i < count; i++) {
        hints[i] = hint_for(b, link_of(b, ring, keys[i])->episode, hinted_step_from(steps[i]));
        __builtin_prefetch(hints[i]);
    }
    for (int i = 0; i < count; i++) __builtin_prefetch(&b->links[*hints[i]]);
    for (int i = 0; i < count; i++) {
        const Link *newest = link_of(b, ring, keys[i]);
        if (!steps[i] && newest->step) { /* an episode is named by its first key */
            keys[i] = newest->episode;
            hops[i] = 0;
            continue;
        }
        const Link *landing = landing_for(b, newest, steps[i]);
        keys[i] = landing->key;
        hops[i] = landing->step - steps[i];
        if (hops[i] > most) most = hops[i];
    }
    for (int64_t hop = 0; hop < most; pulse(b, hop++))
        for (int i = 0; i < count; i++) {
            keys[i] -= link_of(b, ring, keys[i])->prev & -(uint32_t)(hop < hops[i]);
            __builtin_prefetch(link_of(b, ring, keys[i]));
        }
}

void episodes_seek(const Buffer *b, const Ring *ring, int64_t *keys, const int64_t *steps,
                   int64_t count) {
    for (int64_t done = 0; done < count; done += BLOCK, heartbeat(b))
        seek_block(b, ring, keys + done, steps + done,
                   (int)(count - done < BLOCK ? count - done : BLOCK));
}

int64_t episodes_first_step_from(const Buffer *b, const Ring *ring, const Episode *episode,
                                 int64_t floor) {
    int64_t low = oldest_step(b, episode), high = newest_step(b, episode);
    if (b->links[episode->oldest].key >= floor) return low;
    while (low < high) {
        int64_t middle = (low + high) / 2, key = newest_key(b, episode);
        episodes_seek(b, ring, &key, &middle, 1);
        if (key < floor) low = middle + 1;
        else high = middle;
    }
    return low;
}

void episodes_rebuild(Buffer *b, const Ring *ring) {
    b->state->live_episodes = 0;
    for (int64_t entry = 0; entry < b->capacity; pulse(b, entry++))
        b->episode_order[entry] = b->episodes[entry].position = (uint32_t)entry;
    CRASH_POINT("episodes:rebuilding");
    for (int64_t key = ring->tail; key < ring->head; pulse(b, key++))
        if (is_stored(b, ring, key)) episodes_insert(b, ring, key);
}

const char *episodes_check(const Buffer *b, const Ring *ring) {
    for (int64_t position = 0; position < b->capacity; pulse(b, position++))
        if (b->episode_order[position] >= b->capacity ||
            nth_episode(b, position)->position != position)
            return "the list of episodes is out of order";
    for (int64_t i = 0; i < b->n_hints; pulse(b, i++))
        if (b->hints[i] >= b->capacity) return "a hint is outside the ring";
    int64_t count = 0;
    for (int64_t key = ring->tail; key < ring->head; pulse(b, key++)) {
        if (!is_stored(b, ring, key)) continue;
        int64_t slot = slot_of(ring, key), prev = key_before(b, ring, key, false);
        if (b->episode_of[slot] >= b->capacity ||
            episode_at(b, slot)->position >= b->state->live_episodes)
            return "a row's episode is not in the list";
        const Episode *episode = episode_at(b, slot);
        if (prev == NO_KEY ? episode->oldest != slot
                           : episode != episode_at(b, slot_of(ring, prev)))
            return "a row is listed under the wrong episode";
        if ((episode->newest == slot) != (b->links[slot].next <= 0))
            return "an episode's newest row is wrong";
        count += prev == NO_KEY;
    }
    return count == b->state->live_episodes ? NULL : "the count of live episodes is wrong";
}
