#include "train/team.h"

bool team_form(team *group, const graft_ranks *ranks, graft_error *error)
{
    *group = (team){.count = 1};
    if (!ranks || (!ranks->rank && (ranks->count == 0 || ranks->count == 1)))
        return true;
    if (ranks->rank < 0 || ranks->rank >= ranks->count)
        return FAIL(error, GRAFT_INVALID, "there is no rank %d among %d, counted from 0",
                    ranks->rank, ranks->count);
    if (!ranks->sum || !ranks->broadcast)
        return FAIL(error, GRAFT_INVALID, "several ranks need \"sum\" and \"broadcast\"");
    *group = (team){ranks, ranks->rank, ranks->count};
    return true;
}

static bool lose_touch(team *group, const graft_error *reply, graft_error *error)
{
    group->ended = true;
    return FAIL(error, reply->status ? reply->status : GRAFT_FAILED,
                "rank %d cannot reach the others: %.*s", group->rank,
                (int)sizeof reply->message - 1,
                *reply->message ? reply->message : "the transport gave no reason");
}

bool team_sum(team *group, const float *values, float *sums, size_t count, graft_error *error)
{
    const graft_ranks *ranks = group->ranks;
    graft_error reply = {0};
    return !ranks || ranks->sum(ranks->user, values, sums, count, &reply) ||
           lose_touch(group, &reply, error);
}

bool team_broadcast(team *group, void *data, size_t bytes, int from, graft_error *error)
{
    const graft_ranks *ranks = group->ranks;
    graft_error reply = {0};
    return !ranks || !bytes || ranks->broadcast(ranks->user, data, bytes, from, &reply) ||
           lose_touch(group, &reply, error);
}

bool team_total(team *group, double numbers[TOTALS], graft_error *error)
{
    double totals[TOTALS] = {0};
    for (int from = 0; from < group->count; from++) {
        double theirs[TOTALS];
        if (!team_broadcast(group, memcpy(theirs, numbers, sizeof theirs), sizeof theirs, from,
                            error))
            return false;
        for (int i = 0; i < TOTALS; i++)
            totals[i] += theirs[i];
    }
    memcpy(numbers, totals, sizeof totals);
    return true;
}

/* Gives every rank the error of the first that failed. What fails on all is no one rank's fault. */
static void spread_failure(team *group, bool done, bool everyone, graft_error *error)
{
    group->ended = true;
    for (int from = 0; from < group->count; from++) {
        graft_error theirs = {0};
        if (!done)
            error_set(&theirs, error->status ? error->status : GRAFT_FAILED, "%s",
                      *error->message ? error->message : "it failed and gave no reason");
        if (!team_broadcast(group, &theirs, sizeof theirs, from, error))
            return;
        if (!theirs.status)
            continue;
        *error = theirs;
        if (!everyone)
            error_prefix(error, "rank %d", from);
        return;
    }
}

static bool meet(team *group, bool done, tidings *news, graft_error *error)
{
    float numbers[] = {done ? 0.0f : 1.0f, news->wishes, news->loss};
    if (!group->ranks)
        return done;
    if (group->ended || !team_sum(group, numbers, numbers, LENGTH(numbers), error))
        return false;
    *news = (tidings){numbers[1], numbers[2]};
    if (numbers[0] > 0)
        spread_failure(group, done, (int)numbers[0] == group->count, error);
    return !group->ended;
}

bool team_meet(team *group, tidings *news, graft_error *error)
{
    return meet(group, true, news ? news : &(tidings){0}, error);
}

bool team_part(team *group, bool done, graft_error *error)
{
    return meet(group, done, &(tidings){0}, error);
}

bool graft_ranks_agree(const graft_ranks *ranks, bool done, graft_error *error)
{
    PLAIN_FLOATS;
    team group;
    return team_form(&group, ranks, error) &&
           team_part(&group, done, error ? error : &(graft_error){0});
}

share deal(dealer rule, int64_t batch)
{
    const int64_t takers = max64(1, min64(rule.ranks, batch / rule.fewest));
    const bool idle = rule.rank >= takers;
    const int64_t place = idle ? 0 : rule.rank;
    const int64_t extras = batch % takers;
    return (share){batch, place * (batch / takers) + min64(place, extras),
                   batch / takers + (place < extras), idle};
}
