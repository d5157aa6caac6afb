// FastClick's base class for elements that take batches. In miniclick they all do.
#pragma once

#include <click/element.hh>

class BatchElement : public Element {
protected:
    enum BatchMode { BATCH_MODE_YES };

    BatchMode in_batch_mode = BATCH_MODE_YES;
};
