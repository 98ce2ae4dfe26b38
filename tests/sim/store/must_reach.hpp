#pragma once

#include <array>

namespace kvactor::sim::store {

/// A large campaign that never gets to one of these is blind there, and fails.
inline constexpr std::array must_reach{"hit: store",
                                       "store fault: crash",
                                       "store fault: damaged marker",
                                       "store fault: damaged object",
                                       "store fault: deleted marker",
                                       "store fault: deleted object",
                                       "store fault: emptied store",
                                       "store fault: flipped bits",
                                       "store fault: freeze",
                                       "store fault: leader change",
                                       "store fault: lost answers",
                                       "store fault: outage",
                                       "store fault: partition",
                                       "store fault: pause between calls",
                                       "store fault: refused calls",
                                       "store fault: repeated creates",
                                       "store fault: shutdown",
                                       "store fault: slow call",
                                       "store fault: stalled store actor",
                                       "store fault: store down",
                                       "store fault: store hangs",
                                       "store fault: store out of reach",
                                       "store fault: truncated marker",
                                       "store fault: truncated object",
                                       "store: block saved after its removal hits",
                                       "store: blocks erased",
                                       "store: bytes from another site",
                                       "store: damage found",
                                       "store: drill of a late upload",
                                       "store: drill of an old listing",
                                       "store: failed upload",
                                       "store: fresh site hits a block of the storm",
                                       "store: marker written late",
                                       "store: remove is incomplete",
                                       "store: reset is ok",
                                       "store: summary made"};

}  // namespace kvactor::sim::store
