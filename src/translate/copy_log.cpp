#include "translate/copy_log.h"

#include <map>
#include <set>

#include "translate/refusal.h"

namespace cfopt::translate {
namespace {

using EventKind = CopyEvent::Kind;

/// A tensor of the original program is known by the buffer that created it: by ~buffer if that was on an earlier trip.
using Origins = std::set<int>;

struct Names {
  std::map<int, Origins> origins;    // Of the buffers that stand for other tensors.
  std::map<int, const Node*> stale;  // The buffers that missed a write, and that write.

  Origins originsOf(int buffer) const {
    const auto found = origins.find(buffer);
    return found != origins.end() ? found->second : Origins{buffer};
  }

  void forget(int buffer) {
    origins.erase(buffer);
    stale.erase(buffer);
  }

  void rename(int buffer, int source, bool keepsOld) {
    Origins added = originsOf(source);
    if (keepsOld) added.merge(originsOf(buffer));
    if (!keepsOld) stale.erase(buffer);
    if (const auto missed = stale.find(source); missed != stale.end()) stale.emplace(buffer, missed->second);
    origins[buffer] = std::move(added);
  }

  void write(int buffer, const Node* node) {
    const Origins written = originsOf(buffer);
    for (const int origin : written) {
      if (origin != buffer && origin >= 0) stale.emplace(origin, node);
    }
    for (const auto& [other, theirs] : origins) {
      const bool shares = std::ranges::any_of(theirs, [&](int origin) { return written.contains(origin); });
      if (other != buffer && shares) stale.emplace(other, node);
    }
  }

  /// Adds what holds at the end of a trip that created `locals`. Tells whether that was news.
  bool join(const Names& trip, const Origins& locals) {
    bool changed = false;
    for (const auto& [buffer, theirs] : trip.origins) {
      if (locals.contains(buffer)) continue;
      for (const int origin : theirs)
        changed |= origins[buffer].insert(locals.contains(origin) ? ~origin : origin).second;
    }
    for (const auto& entry : trip.stale) changed |= !locals.contains(entry.first) && stale.insert(entry).second;
    return changed;
  }
};

/// Plays the events from `first` to the end of the enclosing loop, and gives the position of that end.
size_t playEvents(const CopyLog& log, size_t first, Names& names, Origins& created) {
  size_t position = first;
  for (; position < log.size() && log[position].kind != EventKind::EndLoop; ++position) {
    const CopyEvent& event = log[position];
    if (event.kind == EventKind::Create) {
      names.forget(event.buffer);
      created.insert(event.buffer);
    } else if (event.kind == EventKind::Rename || event.kind == EventKind::MayRename) {
      names.rename(event.buffer, event.source, event.kind == EventKind::MayRename);
    } else if (event.kind == EventKind::Write) {
      names.write(event.buffer, event.node);
    } else if (event.kind == EventKind::BeginLoop) {
      const size_t body = position + 1;
      Origins locals;
      for (bool changed = true; changed;) {
        Names trip = names;
        position = playEvents(log, body, trip, locals);
        changed = names.join(trip, locals);
      }
      created.merge(locals);
    } else if (const auto missed = names.stale.find(event.buffer); missed != names.stale.end()) {
      throw Refusal("it writes to a tensor that has another name on some paths only; clone the tensor first",
                    Refusal::Cure::Unrolling, missed->second);
    }
  }
  return position;
}

}  // namespace

void requireFaithfulCopies(const CopyLog& log) {
  if (std::ranges::find(log, EventKind::Write, &CopyEvent::kind) == log.end()) return;
  Names names;
  Origins created;
  playEvents(log, 0, names, created);
}

bool takesPartInRenaming(const CopyLog& log, int buffer) {
  return std::ranges::any_of(log, [&](const CopyEvent& event) {
    return event.source >= 0 && (event.buffer == buffer || event.source == buffer);
  });
}

}  // namespace cfopt::translate
