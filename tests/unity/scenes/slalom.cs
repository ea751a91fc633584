// A hovercraft race through gates on open water, for 30 s. The craft slides, so it must turn before it arrives.
// A gate pays 1. Passing beside one costs 1, and sailing far off the course ends the episode.
// No default of the trainer is tuned on this game. Flags: --areas N (8), --random.
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

public class HovercraftAgent : Agent
{
    static readonly bool AtRandom = Player.Flag("--random");
    const float GateSpacing = 18, HalfGate = 3, OffCourse = 45;
    const float Thrust = 16, Drag = 0.7f, Torque = 9, TurnDrag = 3;

    Vector3 velocity, lastGate, gate, nextGate;
    float spin, course;  // in radians a second, and radians

    Vector3 GateAfter(Vector3 earlier)
    {
        course += Random.Range(-0.9f, 0.9f);
        return earlier + new Vector3(Mathf.Sin(course), 0, Mathf.Cos(course)) * GateSpacing;
    }

    public override void OnEpisodeBegin()
    {
        transform.position = lastGate = velocity = Vector3.zero;
        transform.eulerAngles = Vector3.zero;
        spin = course = 0;
        gate = GateAfter(lastGate);
        nextGate = GateAfter(gate);
    }

    void ObserveLocally(VectorSensor sensor, Vector3 vector)
    {
        sensor.AddObservation(Vector3.Dot(vector, transform.right));
        sensor.AddObservation(Vector3.Dot(vector, transform.forward));
    }

    public override void CollectObservations(VectorSensor sensor)
    {
        ObserveLocally(sensor, (gate - transform.position) / GateSpacing);
        ObserveLocally(sensor, (gate - lastGate).normalized);
        ObserveLocally(sensor, (nextGate - gate).normalized);
        ObserveLocally(sensor, velocity / 20);
        sensor.AddObservation(spin / 3);
    }

    public override void OnActionReceived(ActionBuffers actions)
    {
        var dt = Time.fixedDeltaTime;
        float rudder = Mathf.Clamp(actions.ContinuousActions[0], -1, 1), fan = Mathf.Clamp(actions.ContinuousActions[1], -1, 1);
        spin += (rudder * Torque - spin * TurnDrag) * dt;
        transform.Rotate(0, spin * Mathf.Rad2Deg * dt, 0);
        velocity += (transform.forward * (Thrust * (fan + 1) / 2) - velocity * Drag) * dt;
        transform.position += velocity * dt;

        var offset = transform.position - gate;
        if (Vector3.Dot(offset, gate - lastGate) > 0)
        {
            AddReward(offset.magnitude < HalfGate ? 1 : -1);
            lastGate = gate;
            gate = nextGate;
            nextGate = GateAfter(gate);
        }
        if (Vector3.Distance(transform.position, gate) > OffCourse)
        {
            AddReward(-1);
            Score.Record(this, "lost");
            EndEpisode();
        }
        else if (StepCount == MaxStep) Score.Record(this, "limit");
    }

    // Point the fan so that the velocity turns towards the gate.
    public override void Heuristic(in ActionBuffers actionsOut)
    {
        var continuous = actionsOut.ContinuousActions;
        var wanted = (gate - transform.position).normalized * 14 - velocity * 1.1f;
        var turn = Mathf.Atan2(Vector3.Dot(wanted, transform.right), Vector3.Dot(wanted, transform.forward));
        continuous[0] = AtRandom ? Random.Range(-1f, 1f) : Mathf.Clamp(3 * turn - 0.4f * spin, -1, 1);
        continuous[1] = AtRandom ? Random.Range(-1f, 1f) : Mathf.Clamp(wanted.magnitude / 5 - 1, -1, 1);
    }
}

static class Scene
{
    public static void Build()
    {
        for (var area = 0; area < Player.Option("--areas", 8); area++)
            Player.AddAgent<HovercraftAgent>("Hovercraft", 9, ActionSpec.MakeContinuous(2), period: 5).MaxStep = 1500;
    }
}
