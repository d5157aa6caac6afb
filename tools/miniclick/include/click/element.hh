// The base class of every element. All ports are push ports, and carry batches.
#pragma once

#include <click/config.h>

#include <click/error.hh>
#include <click/packet.hh>
#include <click/string.hh>
#include <functional>
#include <optional>
#include <string_view>

class Router;
class Task;

// A value that `-h` or a ControlSocket client reads, or an action that a client asks for, or both.
struct Handler {
    enum Flags : uint8_t { f_read = 1, f_read_param = 4 };

    std::string name;
    std::function<String(const String& parameter, ErrorHandler* errh)> read = nullptr;
    std::function<int(const String& value, ErrorHandler* errh)> write = nullptr;
    bool takes_parameter = false;  // when it is read
    bool raw = false;              // bytes, to which `-h` adds no newline
};

class Element {
public:
    using ReadHandlerCallback = String (*)(Element* element, void* user_data);
    using WriteHandlerCallback = int (*)(const String& value, Element* element, void* user_data,
                                         ErrorHandler* errh);

    using HandlerCallback = int (*)(int operation, String& data, Element* element, const Handler* handler,
                                    ErrorHandler* errh);

    // Inputs, then outputs. Each is a number, or a range such as "1-3", "1-" or "-".
    static constexpr const char* PORTS_0_0 = "0/0";
    static constexpr const char* PORTS_0_1 = "0/1";
    static constexpr const char* PORTS_1_0 = "1/0";
    static constexpr const char* PORTS_1_1 = "1/1";
    static constexpr const char* PUSH = "h/h";
    static constexpr int SELECT_READ = 1;

    Element() = default;
    Element(const Element&) = delete;
    Element& operator=(const Element&) = delete;
    virtual ~Element() = default;

    virtual const char* class_name() const = 0;
    virtual const char* port_count() const { return PORTS_0_0; }
    virtual const char* processing() const { return PUSH; }
    virtual void* cast(const char* name);

    // An element's life, in order. The graph may be refused at any point before `take_state`, which is
    // called in a hot-swap with the old element of the same name. `router_started` is miniclick's own.
    virtual int configure(Vector<String>& conf, ErrorHandler* errh);
    virtual void add_handlers() {}
    virtual int initialize(ErrorHandler* /*errh*/) { return 0; }
    virtual void take_state(Element* /*old*/, ErrorHandler* /*errh*/) {}
    virtual void router_started() {}

    virtual void push(int /*port*/, Packet* packet) { packet->kill(); }
    virtual void push_batch(int port, PacketBatch* batch);
    virtual bool run_task(Task* /*task*/) { return false; }
    virtual void selected(int /*descriptor*/, int /*mask*/) {}

    Router* router() const { return router_; }
    const String& name() const { return name_; }
    String declaration() const { return name_ + " :: " + class_name(); }
    int noutputs() const { return static_cast<int>(outputs_.size()); }

    // The far end of an output.
    class Port {
    public:
        Element* element() const { return element_; }
        int port() const { return port_; }

        Element* element_ = nullptr;
        int port_ = 0;
    };
    const Port& output(int port) const { return outputs_[port]; }

    // Kills the batch if the element has no such output.
    void checked_output_push_batch(int port, PacketBatch* batch) const;

    // Has `selected` called whenever the descriptor is readable, for as long as this graph is live.
    int add_select(int descriptor, int mask);
    int remove_select(int descriptor, int mask);

    void add_read_handler(const String& name, ReadHandlerCallback read, int user_data);
    void add_write_handler(const String& name, WriteHandlerCallback write, int user_data);
    void set_handler(const String& name, int flags, HandlerCallback callback);  // only for reading

    // The handler of that name, made if there is none, for its functions to be set.
    Handler& declare_handler(const std::string& name);
    std::optional<Handler> find_handler(std::string_view name) const;

private:
    friend class Router;

    std::vector<Handler> all_handlers() const;

    Router* router_ = nullptr;
    std::vector<Port> outputs_;
    String name_;
    String configuration_;
    std::vector<Handler> handlers_;
};
